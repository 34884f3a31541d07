package cli

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"
)

func TestSizes(t *testing.T) {
	for text, want := range map[string]megabytes{"512": 512, "512M": 512, "2gb": 2048, " 1.5 GiB": 1536, "1T": 1 << 20} {
		var got megabytes
		if err := got.Set(text); err != nil || got != want {
			t.Errorf("%q gives %d, %v; want %d", text, got, err, want)
		}
	}
	for _, text := range []string{"", "0", "-1", "512k", "512b", "1e3", "G", "9999999T", "1073741824"} {
		if new(megabytes).Set(text) == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

func FuzzSize(f *testing.F) {
	f.Add("1.5G")
	f.Fuzz(func(t *testing.T, text string) {
		var size megabytes
		if size.Set(text) == nil && (size < 1 || size.bytes() < 1<<20) {
			t.Fatalf("%q gives %d", text, size)
		}
	})
}

func FuzzOutputIsSanitized(f *testing.F) {
	for _, seed := range []string{"отчёт 报告", "\x1b]0;title\a", "a\u009b31m\x7f", "a\u202eb", "\x9b\xff", "a\nb\tc"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		shown := sanitize(text, "")
		if strings.ContainsFunc(shown, isControl) || !utf8.ValidString(shown) {
			t.Errorf("%q is shown as %q", text, shown)
		}
		if !utf8.ValidString(text) {
			return
		}
		if !strings.ContainsFunc(text, isControl) && shown != text {
			t.Errorf("%q is needlessly changed to %q", text, shown)
		}
		var encoded bytes.Buffer
		var decoded string
		if writeJSON(&encoded, text, "  ") != nil || json.Unmarshal(encoded.Bytes(), &decoded) != nil || decoded != text ||
			bytes.ContainsFunc(bytes.TrimSpace(encoded.Bytes()), isControl) {
			t.Errorf("%q is encoded as %q", text, &encoded)
		}
	})
}
