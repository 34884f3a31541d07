// Package shellquote writes text so that a POSIX shell reads it back unchanged.
package shellquote

import "strings"

const safe = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+./:,@"

// Quote returns text as one word in single quotes.
func Quote(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

// Join returns words as a command line. It quotes only the words that need it, and takes the characters of alsoSafe not to.
func Join(words []string, alsoSafe string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		if word == "" || strings.Trim(word, safe+alsoSafe) != "" {
			word = Quote(word)
		}
		quoted[i] = word
	}
	return strings.Join(quoted, " ")
}
