package task

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"cubby/internal/util/jsonbody"
)

// These bound an artifact that is compared with JSON.
const (
	maxExpectedBytes  = 16 << 20
	maxExpectedTokens = 2_000_000
)

// compareJSON says how a file differs from what is expected of it, if it does.
func compareJSON(expected, file []byte) error {
	want, err := parseJSON(expected)
	if err != nil {
		return err
	}
	file = bytes.TrimPrefix(file, []byte("\ufeff"))
	if jsonbody.Exceeds(file, maxExpectedTokens) {
		return fmt.Errorf("it has over %d values, names and brackets, which is too many to compare", maxExpectedTokens)
	}
	got, err := parseJSON(file)
	if err != nil {
		return fmt.Errorf("it is not JSON: %w", err)
	}
	return compare("$", want, got)
}

func parseJSON(text []byte) (value any, err error) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(&value); errors.Is(err, io.EOF) {
		return nil, errors.New("it is empty")
	} else if err != nil {
		return nil, err
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return nil, errors.New("more follows the first value")
	}
	return value, nil
}

// compare lets an object have more fields than are wanted. All else must be equal.
func compare(where string, want, got any) error {
	switch want := want.(type) {
	case map[string]any:
		if got, ok := got.(map[string]any); ok {
			return compareFields(where, want, got)
		}
	case []any:
		if got, ok := got.([]any); ok {
			return compareItems(where, want, got)
		}
	case json.Number:
		if got, ok := got.(json.Number); ok && sameNumber(want, got) {
			return nil
		}
	default:
		if want == got {
			return nil
		}
	}
	return fmt.Errorf("%s is %s, not %s", where, brief(got), brief(want))
}

func compareFields(where string, want, got map[string]any) error {
	for _, name := range slices.Sorted(maps.Keys(want)) {
		field, present := got[name]
		if !present {
			return fmt.Errorf("%s.%s is missing", where, name)
		}
		if err := compare(where+"."+name, want[name], field); err != nil {
			return err
		}
	}
	return nil
}

func compareItems(where string, want, got []any) error {
	if len(got) != len(want) {
		return fmt.Errorf("%s has %d items, not %d", where, len(got), len(want))
	}
	for i := range want {
		if err := compare(fmt.Sprintf("%s[%d]", where, i), want[i], got[i]); err != nil {
			return err
		}
	}
	return nil
}

// sameNumber treats 1.0 as 1, but compares integers exactly, since a float cannot hold the large ones.
func sameNumber(a, b json.Number) bool {
	if !bytes.ContainsAny([]byte(a+b), ".eE") && a != "-0" && b != "-0" {
		return a == b
	}
	x, errA := a.Float64()
	y, errB := b.Float64()
	return a == b || errA == nil && errB == nil && x == y
}

func brief(value any) string {
	text, _ := json.Marshal(value) // It came from JSON.
	return fmt.Sprintf("%.200s", text)
}
