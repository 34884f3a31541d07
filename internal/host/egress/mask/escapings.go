package mask

import (
	"fmt"
	"html"
	"net/url"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf16"
)

var (
	jsonQuoter = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\t", `\t`)
	htmlQuoter = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", `"`, "&quot;", "'", "&#x27;")
	// Encoders differ in the case of their hexadecimal digits.
	percentEscape = regexp.MustCompile(`%[0-9A-F]{2}`)
)

// escapings returns a value as it is, and as common encoders write it in JSON, a URL and HTML.
func escapings(value string) []string {
	quoted, query := jsonQuoter.Replace(value), url.QueryEscape(value)
	ascii := unicodeEscaped(quoted, `\u%04x`, func(r rune) bool { return r > unicode.MaxASCII })
	component := strings.ReplaceAll(query, "+", "%20")
	return []string{
		value, quoted, ascii,
		strings.ReplaceAll(ascii, "/", `\/`),              // PHP
		unicodeEscaped(quoted, `\u%04x`, oneOf("<>&")),    // Go
		unicodeEscaped(quoted, `\u%04x`, oneOf("<>&='")),  // Gson
		unicodeEscaped(quoted, `\u%04X`, oneOf("<>&+'`")), // .NET
		query, component, strings.ReplaceAll(component, "%2F", "/"), url.PathEscape(value),
		percentEscape.ReplaceAllStringFunc(query, strings.ToLower),
		html.EscapeString(value), htmlQuoter.Replace(value),
	}
}

func oneOf(characters string) func(rune) bool {
	return func(r rune) bool { return strings.ContainsRune(characters, r) }
}

func unicodeEscaped(text, format string, escapes func(rune) bool) string {
	var escaped strings.Builder
	for _, r := range text {
		if !escapes(r) {
			escaped.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&escaped, format, unit)
		}
	}
	return escaped.String()
}
