package mcp

import (
	"bytes"
	"errors"
	"regexp"

	"cubby/internal/util/textcut"
)

const (
	// maxScannedBytes of one line are searched, and maxLineBytes are shown.
	maxScannedBytes = 1 << 20
	maxLineBytes    = 500
)

// errFull stops a reader once a result holds all that it may.
var errFull = errors.New("the result is full")

// lines splits a stream that arrives in pieces.
type lines struct {
	// each is called with a line, without its line end, and the offset of its first byte.
	each func(line []byte, offset int64) error

	pending []byte
	began   int64
}

// add consumes the piece of the stream that starts at offset.
func (l *lines) add(data []byte, offset int64) error {
	for len(data) > 0 {
		if len(l.pending) == 0 {
			l.began = offset
		}
		part, rest, whole := bytes.Cut(data, []byte("\n"))
		l.pending = append(l.pending, part[:min(len(part), maxScannedBytes-len(l.pending))]...)
		if whole {
			if err := l.emit(); err != nil {
				return err
			}
		}
		data, offset = rest, offset+int64(len(part))+1
	}
	return nil
}

// Write is add for a stream whose offsets do not matter.
func (l *lines) Write(data []byte) (int, error) { return len(data), l.add(data, 0) }

// flush emits a last line that has no line end.
func (l *lines) flush() error {
	if len(l.pending) == 0 {
		return nil
	}
	return l.emit()
}

func (l *lines) emit() error {
	line := bytes.TrimSuffix(l.pending, []byte("\r"))
	l.pending = l.pending[:0]
	return l.each(line, l.began)
}

// excerpt returns a line, or of a long one the part around a match of pattern, which may be nil.
func excerpt(line []byte, pattern *regexp.Regexp) string {
	if len(line) <= maxLineBytes {
		return asText(line)
	}
	from := 0
	if pattern != nil {
		if at := pattern.FindIndex(line); at != nil {
			from = min(max(at[0]-maxLineBytes/2, 0), len(line)-maxLineBytes)
		}
	}
	return asText(textcut.TrimStart(textcut.TrimEnd(line[from:from+maxLineBytes])), []byte(" [part of a longer line]"))
}

// matchBudget counts the entries and bytes that a list of matches has used.
type matchBudget struct{ entries, bytes int }

func (r *matchBudget) take(size int) error {
	r.entries++
	r.bytes += size
	if r.entries > maxEntries || r.bytes > maxStreamBytes {
		return errFull
	}
	return nil
}
