package workdir

import (
	"bytes"
	"encoding/json"
	"slices"
	"testing"

	"cubby/internal/proto/rest"
)

func FuzzAFileSurvivesJSON(f *testing.F) {
	for _, seed := range []string{"", "a\r\nb", "\ufeff€", "\xff", "a\x00", "\xed\xa0\x80"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		var sent rest.ExecuteFile
		encoded, _ := json.Marshal(File{Path: "a", Content: content}.Encode())
		if err := json.Unmarshal(encoded, &sent); err != nil {
			t.Fatal(err)
		}
		if files, err := Decode([]rest.ExecuteFile{sent}); err != nil || !bytes.Equal(files[0].Content, content) {
			t.Fatalf("got %q, %v", files, err)
		}
	})
}

func FuzzNoListingNamesAFileOutside(f *testing.F) {
	for _, seed := range []string{"", "a\x00./a\x00\x00b\x00\x00", "../a\x00/b\x00\x00~/c\x00\xff\x00\x00", "a\x00b"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, listing string) {
		names, missed := readListing(listing, []string{"*", "**"}, "cut")
		if len(names) == 0 && len(missed) != 2 || len(slices.Compact(slices.Sorted(slices.Values(names)))) != len(names) {
			t.Fatalf("got %q, and missed %v", names, missed)
		}
		for _, name := range names {
			if err := CheckPath(name); err != nil {
				t.Fatal(err)
			}
		}
	})
}
