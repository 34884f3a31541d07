//go:build privileged

package interpreter

import (
	"os/exec"
	"strings"
	"testing"
	"unicode"

	"pgregory.net/rapid"
)

// Each language's real interpreter checks that the quoting is right.
func TestVariablesArriveUnchanged(t *testing.T) {
	awkward := rapid.RuneFrom([]rune("'\"\\`$!%{}<>&\n\r\t\x1b\x7f\u0085\u2028 x0"), unicode.Cyrillic, unicode.So)
	var values []string
	for seed := range 200 {
		values = append(values, rapid.StringOf(awkward).Example(seed))
	}
	for name, language := range map[string]struct {
		dialect dialect
		show    string
	}{
		"bash":    {bash(), `printf '%s\0' "$V"`},
		"python3": {python(), `import os, sys; sys.stdout.buffer.write(os.environb[b"V"] + b"\0")`},
		"node":    {javascript(), `process.stdout.write(process.env.V + "\0");`},
	} {
		var program []string
		for _, value := range values {
			program = append(program, language.dialect.envUpdate(nil, map[string]string{"V": value}), language.show)
		}
		cmd := exec.CommandContext(t.Context(), name)
		cmd.Stdin = strings.NewReader(strings.Join(program, "\n"))
		if got, err := cmd.Output(); err != nil || string(got) != strings.Join(values, "\x00")+"\x00" {
			t.Errorf("%s printed %.300q (%v)", name, got, err)
		}
	}
}
