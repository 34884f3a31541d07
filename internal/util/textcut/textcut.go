// Package textcut shortens output without splitting a UTF-8 character.
package textcut

import "unicode/utf8"

// TrimEnd returns data without its last character if that is incomplete.
// It leaves invalid bytes alone, since no later byte can complete them.
func TrimEnd(data []byte) []byte {
	for start := len(data) - 1; start >= 0 && start > len(data)-utf8.UTFMax; start-- {
		if utf8.RuneStart(data[start]) {
			if !utf8.FullRune(data[start:]) {
				return data[:start]
			}
			break
		}
	}
	return data
}

// TrimStart returns data without the leading bytes of a character that began before it.
func TrimStart(data []byte) []byte {
	for i := 1; i < utf8.UTFMax && len(data) > 0 && !utf8.RuneStart(data[0]); i++ {
		data = data[1:]
	}
	return data
}

// HeadTail is a writer that keeps the start and the end of a stream, in memory that does not grow with the stream.
type HeadTail struct {
	// Limit bounds the head and the tail together. Set it before the first Write.
	Limit int

	head, tail []byte
	total      int64
}

// Write never fails.
func (b *HeadTail) Write(data []byte) (int, error) {
	b.total += int64(len(data))
	tailLimit := b.Limit / 2
	taken := min(len(data), b.Limit-tailLimit-len(b.head))
	b.head = append(b.head, data[:taken]...)
	b.tail = append(b.tail, data[taken:]...)
	// The tail may grow to twice its limit, so that small writes do not each move it.
	if len(b.tail) > 2*tailLimit {
		b.tail = append(b.tail[:0], b.tail[len(b.tail)-tailLimit:]...)
	}
	return len(data), nil
}

func (b *HeadTail) Total() int64 { return b.total }

// Truncated reports whether the stream is longer than Limit.
func (b *HeadTail) Truncated() bool { return b.total > int64(b.Limit) }

// Parts returns what is kept, and how many bytes are missing between head and tail. If none are,
// head followed by tail is the whole stream. The slices are valid until the next Write.
func (b *HeadTail) Parts() (head, tail []byte, omitted int64) {
	if !b.Truncated() {
		return b.head, b.tail, 0
	}
	head, tail = TrimEnd(b.head), TrimStart(b.tail[len(b.tail)-b.Limit/2:])
	return head, tail, b.total - int64(len(head)+len(tail))
}
