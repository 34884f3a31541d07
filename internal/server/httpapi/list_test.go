package httpapi

import (
	"net/url"
	"testing"
)

func FuzzMetadataFilter(f *testing.F) {
	f.Add("a b", "c&d")
	f.Add("100%", "x=y+z")
	f.Add("ключ", "")
	f.Fuzz(func(t *testing.T, key, value string) {
		// As the SDKs send it, less the query's own layer.
		pairs, err := parseMetadataFilter(url.Values{url.PathEscape(key): {url.PathEscape(value)}}.Encode())
		if got, found := pairs[key]; err != nil || len(pairs) != 1 || !found || got != value {
			t.Fatalf("%q=%q came back as %q, %v", key, value, pairs, err)
		}
		if pairs, err := parseMetadataFilter(key); err != nil && pairs != nil {
			t.Fatalf("%q returned both %q and %v", key, pairs, err)
		}
	})
}
