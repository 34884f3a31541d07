package jsonbody

import (
	"bytes"
	"encoding/json"
	"testing"
)

func FuzzExceedsCountsEveryToken(f *testing.F) {
	for _, seed := range []string{`1`, `[]`, `[[],{}]`, `{"a":[1,2,1e999]}`, `"[,,,:{"`, `[[[[0]]]]`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		Exceeds(text, 1)
		if !json.Valid(text) {
			return
		}
		decoder, count := json.NewDecoder(bytes.NewReader(text)), 0
		decoder.UseNumber()
		for _, err := decoder.Token(); err == nil; _, err = decoder.Token() {
			count++
		}
		if Exceeds(text, count) || !Exceeds(text, count-1) {
			t.Errorf("%q has %d tokens", text, count)
		}
	})
}
