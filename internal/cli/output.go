package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"golang.org/x/term"

	"cubby/internal/util/duration"
)

func isTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }

// isControl reports whether a character can drive a terminal or reorder its text.
func isControl(r rune) bool {
	return unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// sanitize escapes the control characters of untrusted text, except those in keep.
func sanitize(text, keep string) string {
	var out strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		char := text[:size]
		if (isControl(r) && !strings.ContainsRune(keep, r)) || !utf8.ValidString(char) {
			char = strings.Trim(strconv.QuoteToASCII(char), `"`)
		}
		out.WriteString(char)
		text = text[size:]
	}
	return out.String()
}

// notice tells the user something on standard error.
func (c *invocation) notice(format string, args ...any) {
	fmt.Fprintln(c.ErrOrStderr(), "cubby:", sanitize(fmt.Sprintf(format, args...), "\n\t"))
}

func (c *invocation) printJSON(value any) error { return writeJSON(c.OutOrStdout(), value, "  ") }

func (c *invocation) printJSONLine(value any) error {
	return writeJSON(c.OutOrStdout(), value, "")
}

func writeJSON(w io.Writer, value any, indent string) error {
	var encoded, out bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	// JSON itself escapes only the characters below a space.
	for _, r := range encoded.String() {
		if r > '~' && isControl(r) {
			fmt.Fprintf(&out, `\u%04x`, r)
		} else {
			out.WriteRune(r)
		}
	}
	_, err := out.WriteTo(w)
	return err
}

// show prints value if JSON is wanted, and otherwise rows, in aligned columns.
func (c *invocation) show(value any, rows ...[]string) error {
	if c.wantJSON() {
		return c.printJSON(value)
	}
	var out bytes.Buffer
	table := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	for _, cells := range rows {
		shown := convert(cells, func(cell string) string { return sanitize(cell, "") })
		fmt.Fprintln(table, strings.TrimRight(strings.Join(shown, "\t"), "\t"))
	}
	table.Flush()
	_, err := out.WriteTo(c.OutOrStdout())
	return err
}

func showTable[T any](c *invocation, items []T, header []string, cells func(T) []string) error {
	return c.show(items, slices.Insert(convert(items, cells), 0, header)...)
}

func convert[From, To any](items []From, one func(From) To) []To {
	converted := make([]To, len(items))
	for i, item := range items {
		converted[i] = one(item)
	}
	return converted
}

func row(cells ...string) []string { return cells }

func formatTime(t time.Time) string { return t.Local().Format(time.DateTime) }

func formatBytes(n int64) string { return humanize.IBytes(uint64(max(n, 0))) }

func formatMB(n int) string { return formatBytes(int64(n) << 20) }

func formatPairs(pairs map[string]string) string {
	var texts []string
	for _, key := range slices.Sorted(maps.Keys(pairs)) {
		texts = append(texts, key+"="+pairs[key])
	}
	return strings.Join(texts, " ")
}

// forEach calls do for each argument, continues after a failure, and prints those that succeeded.
func (c *invocation) forEach(do func(name string) error) error {
	var done []string
	var failures []error
	for _, name := range c.args {
		if err := do(name); err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", name, err))
		} else {
			done = append(done, name)
		}
	}
	return errors.Join(append(failures, c.showNames(done))...)
}

// showNames prints one name a line, or a JSON array.
func (c *invocation) showNames(names []string) error {
	rows := convert(names, func(name string) []string { return row(name) })
	return c.show(append([]string{}, names...), rows...)
}

func formatSeconds(count int) string {
	return duration.Flag(new(time.Duration(count) * time.Second)).String()
}
