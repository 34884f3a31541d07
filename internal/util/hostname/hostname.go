// Package hostname matches DNS names against the patterns of network policies and secrets.
package hostname

import (
	"fmt"
	"regexp"
	"strings"
	"sync"
)

const (
	wildcard  = "*."
	maxLength = 253
)

// The last label is no number, so that no spelling of an address passes as a name.
var validName = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^([a-z0-9_-]{1,63}\.)*[a-z_][a-z0-9_-]{0,62}$`)
})

// Pattern is one name, or "*." and a name: all that is beneath it, at any depth.
type Pattern string

// Clean returns a name in lower case with no final dot, and reports whether it is a valid name.
func Clean(name string) (string, bool) {
	if len(name) > maxLength+1 {
		return "", false
	}
	// Only ASCII, since Unicode would fold the Kelvin sign to a k.
	name = strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' {
			return r - 'A' + 'a'
		}
		return r
	}, strings.TrimSuffix(name, "."))
	if len(name) > maxLength || !validName().MatchString(name) {
		return "", false
	}
	return name, true
}

// Parse reads a pattern as a user typed it.
func Parse(text string) (Pattern, error) {
	rest, wild := strings.CutPrefix(strings.TrimSpace(text), wildcard)
	name, ok := Clean(rest)
	switch {
	case !ok:
		return "", fmt.Errorf("%.100q is not a host name such as api.example.com or *.example.com "+
			"(no scheme, port or path; punycode for other alphabets)", text)
	case wild:
		return Pattern(wildcard + name), nil
	}
	return Pattern(name), nil
}

// Match reports whether the pattern matches a name, in any letter case.
func (p Pattern) Match(name string) bool {
	name, ok := Clean(name)
	return ok && p.Covers(Pattern(name))
}

// Covers reports whether the pattern matches every name that another does.
func (p Pattern) Covers(other Pattern) bool {
	suffix, wild := strings.CutPrefix(string(p), "*")
	return p == other || wild && strings.HasSuffix(string(other), suffix)
}

// Lookup finds a name's entry: its own, or else that of the longest wildcard.
func Lookup[V any](entries map[Pattern]V, name string) (pattern Pattern, value V, found bool) {
	name, more := Clean(name)
	for pattern = Pattern(name); more; pattern = Pattern(wildcard + name) {
		if value, found = entries[pattern]; found {
			return pattern, value, true
		}
		_, name, more = strings.Cut(name, ".")
	}
	return "", value, false
}
