package execute

import (
	"fmt"
	"unicode/utf8"
)

// maxStreamBytes is how much is kept of stdout, and of stderr.
const maxStreamBytes = 1 << 20

// clip keeps the start and the end of a stream, in memory that does not grow with it.
type clip struct {
	limit      int
	head, tail []byte
	total      int64
}

func (c *clip) add(data []byte) {
	c.total += int64(len(data))
	half := c.limit / 2
	taken := min(len(data), c.limit-half-len(c.head))
	c.head, c.tail = append(c.head, data[:taken]...), append(c.tail, data[taken:]...)
	if len(c.tail) > 2*half {
		c.tail = append(c.tail[:0], c.tail[len(c.tail)-half:]...)
	}
}

// text says in place, and in omitted, how much is missing. It cuts between characters.
func (c *clip) text() (text string, omitted int64) {
	if c.total <= int64(c.limit) {
		return string(c.head) + string(c.tail), 0
	}
	head, tail := c.head, c.tail[len(c.tail)-c.limit/2:]
	for start := len(head) - 1; start >= max(0, len(head)-utf8.UTFMax); start-- {
		if utf8.RuneStart(head[start]) {
			if !utf8.FullRune(head[start:]) {
				head = head[:start]
			}
			break
		}
	}
	for range utf8.UTFMax - 1 {
		if len(tail) > 0 && !utf8.RuneStart(tail[0]) {
			tail = tail[1:]
		}
	}
	omitted = c.total - int64(len(head)+len(tail))
	return fmt.Sprintf("%s\n[%d bytes omitted]\n%s", head, omitted, tail), omitted
}
