// Package mask overwrites credentials in texts and streams with asterisks.
// It keeps every length, so offsets and framing stay true.
package mask

import (
	"bytes"
	"slices"
)

// Set is the texts to overwrite. An empty one changes nothing.
type Set [][]byte

// New returns the set of some values and their usual escapings.
func New(values ...string) Set {
	var forms []string
	for _, value := range values {
		if value != "" {
			forms = append(forms, escapings(value)...)
		}
	}
	slices.Sort(forms)
	var set Set
	for _, form := range slices.Compact(forms) {
		set = append(set, []byte(form))
	}
	return set
}

func (s Set) Longest() (length int) {
	for _, text := range s {
		length = max(length, len(text))
	}
	return length
}

// Apply masks a whole text.
func (s Set) Apply(text string) string {
	stream := stream{set: s}
	return string(stream.next([]byte(text), true))
}

// InAnyCase reports whether text holds one of the set, whatever its letters' case.
func (s Set) InAnyCase(text string) bool {
	lower := bytes.ToLower([]byte(text))
	return slices.ContainsFunc(s, func(hidden []byte) bool {
		return len(hidden) <= len(lower) && bytes.Contains(lower, bytes.ToLower(hidden))
	})
}

// undecided returns the length of the longest suffix of data that is a proper prefix of a text in the set.
func (s Set) undecided(data []byte) (length int) {
	for _, text := range s {
		for tail := data[max(0, len(data)-len(text)+1):]; len(tail) > length; tail = tail[1:] {
			if tail[0] == text[0] && bytes.HasPrefix(text, tail) {
				length = len(tail)
				break
			}
		}
	}
	return length
}
