package files

import (
	"net/http"
	"strings"
	"testing"
)

func FuzzAcceptedEncodings(f *testing.F) {
	f.Add("GZip ; q=0.5, br, *;q=0")
	f.Fuzz(func(t *testing.T, header string) {
		if plainOK, gzipOK := acceptedEncodings(header + ",identity;q=0, gzip"); plainOK || !gzipOK {
			t.Fatal("other items override those that name an encoding")
		}
		if plainOK, _ := acceptedEncodings(header); !plainOK && !strings.Contains(header, ";") {
			t.Fatal("identity is refused without a weight")
		}
	})
}

func FuzzParseMetadata(f *testing.F) {
	f.Add("Author", "Ann")
	f.Fuzz(func(t *testing.T, key, value string) {
		metadata, err := parseMetadata(http.Header{"X-Metadata-" + key: {value}, "Other": {value}})
		if err == nil && (len(metadata) != 1 || metadata[strings.ToLower(key)] != value || len(value) > maxMetadataBytes) {
			t.Fatalf("got %q", metadata)
		}
	})
}
