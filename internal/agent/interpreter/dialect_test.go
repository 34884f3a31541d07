package interpreter

import (
	"os/exec"
	"strings"
	"testing"
	"unicode"

	"pgregory.net/rapid"
)

// Each language's own interpreter judges that a value stays text.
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
			program = append(program, language.dialect.adjustment(nil, map[string]string{"V": value}), language.show)
		}
		cmd := exec.CommandContext(t.Context(), name)
		cmd.Stdin = strings.NewReader(strings.Join(program, "\n"))
		if got, err := cmd.Output(); err != nil || string(got) != strings.Join(values, "\x00")+"\x00" {
			t.Errorf("%s printed %.300q (%v)", name, got, err)
		}
	}
}

func TestOnlyANewSandboxIsReseeded(t *testing.T) {
	d, old := ipython(), map[string]string{sandboxIDVariable: "a"}
	if code := d.adjustment(old, old); code != "" {
		t.Errorf("no change costs a cell: %s", code)
	}
	if code := d.adjustment(old, map[string]string{sandboxIDVariable: "a", "B": "c"}); strings.Contains(code, d.reseed) {
		t.Errorf("a new variable reseeds: %s", code)
	}
	if code := d.adjustment(old, map[string]string{sandboxIDVariable: "b"}); !strings.Contains(code, d.reseed) {
		t.Errorf("a new id does not reseed: %s", code)
	}
}
