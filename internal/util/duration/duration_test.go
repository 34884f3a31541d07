package duration

import (
	"testing"
	"time"
)

func TestParse(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"0": 0, "300000": 5 * time.Minute, "5m": 5 * time.Minute, " 5M\r\n": 5 * time.Minute,
		"1h30m": 90 * time.Minute, "1.5s": 1500 * time.Millisecond,
	} {
		if got, err := Parse(text); err != nil || got != want {
			t.Errorf("Parse(%q) = %v, %v; want %v", text, got, err, want)
		}
	}
	for _, text := range []string{"", " ", "-5", "-5m", "1.5", "5 minutes", "1e3", "99999999999999999999"} {
		if got, err := Parse(text); err == nil {
			t.Errorf("Parse(%q) = %v; want an error", text, got)
		}
	}
}

func TestParseSetting(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"0": 0, "250ms": 250 * time.Millisecond, "7d": 168 * time.Hour, " 1D12h ": 36 * time.Hour, "1.5d": 36 * time.Hour,
		"0d5m": 5 * time.Minute,
	} {
		if got, err := ParseSetting(text); err != nil || got != want {
			t.Errorf("ParseSetting(%q) = %v, %v; want %v", text, got, err, want)
		}
	}
	for _, text := range []string{
		"3600", "1.5", "1h30", "1d12", "d", "-1d", "1d-1h", "1h1d", "1d1d", "7days", "106752d", "106751d24h", "213504d",
	} {
		if got, err := ParseSetting(text); err == nil {
			t.Errorf("ParseSetting(%q) = %v; want an error", text, got)
		}
	}
}

func FuzzPrintedValueReadsBack(f *testing.F) {
	for _, seed := range []string{"0", "250", "5m", "10h", "1h0m10s", "1µs", "1d12h", "106751d", "9223372036854"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var d time.Duration
		v := Flag(&d)
		if v.Set(text) != nil {
			return
		}
		if again, err := Parse(v.String()); d < 0 || err != nil || again != d {
			t.Fatalf("%q printed as %q, which reads as %v, %v", text, v.String(), again, err)
		}
	})
}
