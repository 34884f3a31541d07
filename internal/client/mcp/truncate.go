package mcp

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"cubby/internal/util/textcut"
)

// The limits of one tool result.
const (
	maxStreamBytes = 100_000
	maxFileBytes   = 200_000
	maxEntries     = 1000
)

// A hintFunc gets the number of bytes that are kept before a cut, and says how to see the rest. It may be nil.
type hintFunc func(kept int) string

// bufferText returns the buffer's stream, or its head and tail around a notice.
func bufferText(buffer *textcut.HeadTail, hint hintFunc) string {
	head, tail, omitted := buffer.Parts()
	if omitted == 0 {
		return asText(head, tail)
	}
	return withNotice(head, tail, buffer.Total(), hint)
}

// joinEnds is withNotice for a head and a tail that may be cut inside a character.
func joinEnds(head, tail []byte, total int64, hint hintFunc) string {
	return withNotice(textcut.TrimEnd(head), textcut.TrimStart(tail), total, hint)
}

func withNotice(head, tail []byte, total int64, hint hintFunc) string {
	notice := fmt.Sprintf("%d of %d bytes omitted", total-int64(len(head)+len(tail)), total)
	if hint != nil {
		notice += ". " + hint(len(head))
	}
	return asText(head, []byte("\n[... "+notice+" ...]\n"), tail)
}

// truncate cuts the middle out of a text that is longer than limit.
func truncate(text string, limit int) string { return truncateWithHint(text, limit, nil) }

func truncateWithHint(text string, limit int, hint hintFunc) string {
	if len(text) <= limit {
		return text
	}
	return joinEnds([]byte(text[:limit/2]), []byte(text[len(text)-limit/2:]), int64(len(text)), hint)
}

func asText(parts ...[]byte) string {
	return strings.ToValidUTF8(string(slices.Concat(parts...)), string(utf8.RuneError))
}

// pagination says how much of a list follows the current page.
type pagination struct {
	Omitted    int `json:"omitted,omitempty" jsonschema:"How many entries follow these"`
	NextOffset int `json:"nextOffset,omitempty" jsonschema:"The offset at which they begin"`
}

func (m pagination) notice() string {
	if m.Omitted == 0 {
		return ""
	}
	return fmt.Sprintf("\n[... %d more entries. Call again with offset %d ...]", m.Omitted, m.NextOffset)
}

// page converts up to maxEntries from an offset on.
func page[T, Shown any](all []T, offset int, convert func(T) Shown) ([]Shown, pagination) {
	all = all[min(offset, len(all)):]
	shown := make([]Shown, min(maxEntries, len(all)))
	for i := range shown {
		shown[i] = convert(all[i])
	}
	if len(shown) == len(all) {
		return shown, pagination{}
	}
	return shown, pagination{len(all) - len(shown), offset + len(shown)}
}

func identity[T any](value T) T { return value }
