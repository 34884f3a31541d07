package hostname

import "testing"

func TestLookupPrefersTheNameAndThenTheLongestWildcard(t *testing.T) {
	entries := map[Pattern]bool{"api.example.com": true, "*.example.com": true, "*.eu.example.com": true}
	for name, want := range map[string]Pattern{
		"API.Example.com.":     "api.example.com",
		"a.b.example.com":      "*.example.com",
		"a.eu.example.com":     "*.eu.example.com",
		"eu.example.com":       "*.example.com",
		"example.com":          "",
		"badexample.com":       "",
		"example.com.evil.org": "",
		"*.example.com":        "",
		"a b.example.com":      "",
		"\u212a.example.com":   "",
	} {
		if got, _, _ := Lookup(entries, name); got != want {
			t.Errorf("%q found %q, want %q", name, got, want)
		}
	}
}

func TestParseRefusesWhatIsNoName(t *testing.T) {
	for _, text := range []string{"", "*", "*.", "a.*.com", "*a.com", "https://a.com", "a.com:443", "a..com", "10.0.0.1",
		"0x7f000001", "пример.рф"} {
		if pattern, err := Parse(text); err == nil {
			t.Errorf("%q was taken as %q", text, pattern)
		}
	}
}

func FuzzMatchAgreesWithLookup(f *testing.F) {
	f.Add("*.Example.com", "a.example.COM.")
	f.Add("example.com", "a.example.com")
	f.Fuzz(func(t *testing.T, text, name string) {
		pattern, err := Parse(text)
		if err != nil {
			return
		}
		if again, err := Parse(string(pattern)); again != pattern {
			t.Fatalf("%q reads back as %q, %v", pattern, again, err)
		}
		if _, _, found := Lookup(map[Pattern]bool{pattern: true}, name); found != pattern.Match(name) {
			t.Fatalf("%q and %q: Lookup says %v", pattern, name, found)
		}
	})
}
