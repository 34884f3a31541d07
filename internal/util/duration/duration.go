// Package duration reads lengths of time as users write them: with units ("5m",
// "1d12h") or, in a client's commands, as plain milliseconds ("300000").
package duration

import (
	"fmt"
	"math"
	"strings"
	"time"
)

const digits = "0123456789"

// Parse reads a client's duration, which may be zero but not negative. A whole number is milliseconds.
func Parse(text string) (time.Duration, error) {
	if number := strings.TrimSpace(text); number != "" && strings.Trim(number, digits) == "" {
		text = number + "ms"
	}
	return ParseSetting(text)
}

// ParseSetting reads one of the server's durations, in which every number but 0 has its unit.
func ParseSetting(text string) (time.Duration, error) {
	clean := strings.ToLower(strings.TrimSpace(text))
	d, ok := parseWithDays(clean)
	switch {
	case !ok && strings.Trim(clean, digits+".") == "" && strings.ContainsAny(clean, digits):
		return 0, fmt.Errorf("%q needs a unit: write %[2]ss for seconds or %[2]sms for milliseconds; "+
			"there are also m, h and d", text, clean)
	case !ok:
		return 0, fmt.Errorf("%q is not a duration: write 90s, 5m, 1h30m or 7d, up to 290 years", text)
	case d < 0:
		return 0, fmt.Errorf("the duration %q is negative", text)
	}
	return d, nil
}

// parseWithDays is time.ParseDuration, with leading days of 24 hours.
func parseWithDays(text string) (time.Duration, bool) {
	count, rest, hasDays := strings.Cut(text, "d")
	if !hasDays {
		d, err := time.ParseDuration(text)
		return d, err == nil
	}
	hours, err := time.ParseDuration(count + "h")
	if err != nil || strings.Trim(count, digits+".") != "" {
		return 0, false
	}
	more, err := time.ParseDuration("0s" + rest)
	return 24*hours + more, err == nil && hours <= (math.MaxInt64-more)/24
}

// Value is a duration that can be a flag (pflag.Value).
type Value struct {
	stored *time.Duration
	parse  func(text string) (time.Duration, error)
}

// Flag returns the value, stored in d, of one of a client's flags.
func Flag(d *time.Duration) *Value { return &Value{d, Parse} }

// Setting returns the value, stored in d, of one of the server's flags, which needs its unit.
func Setting(d *time.Duration) *Value { return &Value{d, ParseSetting} }

func (v *Value) Set(text string) error {
	d, err := v.parse(text)
	if err == nil {
		*v.stored = d
	}
	return err
}

// String leaves out trailing zero units: "5m", not "5m0s".
func (v *Value) String() string {
	if *v.stored == 0 {
		return "0"
	}
	text := v.stored.String()
	if strings.HasSuffix(text, "m0s") {
		text = strings.TrimSuffix(text, "0s")
	}
	if strings.HasSuffix(text, "h0m") {
		text = strings.TrimSuffix(text, "0m")
	}
	return text
}

// Type names the value in help text.
func (*Value) Type() string { return "duration" }
