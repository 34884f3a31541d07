package mcp

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// What one result may hold.
const (
	maxStreamBytes = 100_000
	maxFileBytes   = 200_000
	maxEntries     = 1000
)

// ends keeps the start and the end of a stream of any length.
type ends struct {
	limit      int
	head, tail []byte
	total      int64
}

func (e *ends) Write(data []byte) (int, error) {
	e.total += int64(len(data))
	room := min(e.limit/2-len(e.head), len(data))
	e.head, e.tail = append(e.head, data[:room]...), append(e.tail, data[room:]...)
	if len(e.tail) > 2*e.limit {
		e.tail = append(e.tail[:0], e.tail[len(e.tail)-e.limit:]...)
	}
	return len(data), nil
}

func (e *ends) cut() bool { return e.total > int64(e.limit) }

// text returns the stream, or its ends around a notice. advise gets the number
// of bytes before the cut, and says how to see the rest.
func (e *ends) text(advise func(kept int) string) string {
	if !e.cut() {
		return asText(e.head, e.tail)
	}
	return joinEnds(e.head, e.tail[len(e.tail)-e.limit/2:], e.total, advise)
}

func joinEnds(head, tail []byte, total int64, advise func(kept int) string) string {
	head, tail = wholeEnd(head), wholeStart(tail)
	notice := fmt.Sprintf("%d of %d bytes omitted", total-int64(len(head)+len(tail)), total)
	if advise != nil {
		notice += ". " + advise(len(head))
	}
	return asText(head, []byte("\n[... "+notice+" ...]\n"), tail)
}

// clip cuts the middle out of a text that is longer than limit.
func clip(text string, limit int) string { return clipWith(text, limit, nil) }

func clipWith(text string, limit int, advise func(kept int) string) string {
	if len(text) <= limit {
		return text
	}
	return joinEnds([]byte(text[:limit/2]), []byte(text[len(text)-limit/2:]), int64(len(text)), advise)
}

// wholeEnd drops a last character that is incomplete.
func wholeEnd(data []byte) []byte {
	for i := len(data) - 1; i >= max(0, len(data)-utf8.UTFMax); i-- {
		if utf8.RuneStart(data[i]) {
			if !utf8.FullRune(data[i:]) {
				return data[:i]
			}
			break
		}
	}
	return data
}

// wholeStart drops the rest of a character that began earlier.
func wholeStart(data []byte) []byte {
	for i := 1; i < utf8.UTFMax && len(data) > 0 && !utf8.RuneStart(data[0]); i++ {
		data = data[1:]
	}
	return data
}

func asText(parts ...[]byte) string {
	var text strings.Builder
	for _, part := range parts {
		text.Write(part)
	}
	return strings.ToValidUTF8(text.String(), string(utf8.RuneError))
}

// more says what a list leaves out.
type more struct {
	Omitted    int `json:"omitted,omitempty" jsonschema:"How many entries follow these"`
	NextOffset int `json:"nextOffset,omitempty" jsonschema:"The offset at which they begin"`
}

func (m more) notice() string {
	if m.Omitted == 0 {
		return ""
	}
	return fmt.Sprintf("\n[... %d more entries. Call again with offset %d ...]", m.Omitted, m.NextOffset)
}

// page converts up to maxEntries from an offset on.
func page[T, Shown any](all []T, offset int, convert func(T) Shown) ([]Shown, more) {
	all = all[min(offset, len(all)):]
	shown := make([]Shown, min(maxEntries, len(all)))
	for i := range shown {
		shown[i] = convert(all[i])
	}
	if len(shown) == len(all) {
		return shown, more{}
	}
	return shown, more{len(all) - len(shown), offset + len(shown)}
}

func same[T any](value T) T { return value }
