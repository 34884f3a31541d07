// Package ids generates random identifiers.
package ids

import (
	"crypto/rand"
	"strings"
)

const Length = 20

// New returns 100 random bits as lower-case letters and digits, which are safe
// in a host name, a path and a URL.
func New() string { return strings.ToLower(rand.Text()[:Length]) }

func Valid(text string) bool {
	return len(text) == Length && strings.Trim(text, "abcdefghijklmnopqrstuvwxyz0123456789") == ""
}
