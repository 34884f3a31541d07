package blob

import (
	"errors"
	"io"
	"io/fs"
	"strings"
	"testing"
	"testing/iotest"
)

func checkBlobsAreWholeOrAbsent(t *testing.T, blobs Store) {
	ctx := t.Context()
	read := func(key string) (string, error) {
		content, err := blobs.Open(ctx, key)
		if err != nil {
			return "", err
		}
		defer content.Close()
		data, err := io.ReadAll(content)
		return string(data), err
	}
	for _, key := range []string{"a/b/c", "a/bc/d"} {
		if err := errors.Join(blobs.Put(ctx, key, strings.NewReader("old")),
			blobs.Put(ctx, key, strings.NewReader("new"))); err != nil {
			t.Fatal(err)
		}
	}
	if err := blobs.Put(ctx, "a/bc/d", failingAfter("half")); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Fatalf("a broken source gave %v", err)
	}
	// A large one may go in parts.
	large := strings.Repeat("0123456789", 4<<20)
	if err := blobs.Put(ctx, "a/bc/d", failingAfter(large)); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Fatalf("a large broken source gave %v", err)
	}
	for _, content := range []string{"", large} {
		err := blobs.Put(ctx, "other", strings.NewReader(content))
		if got, readErr := read("other"); err != nil || readErr != nil || got != content {
			t.Errorf("%d bytes came back as %d: %v, %v", len(content), len(got), err, readErr)
		}
	}
	if err := errors.Join(blobs.RemoveAll(ctx, "a/b"), blobs.RemoveAll(ctx, "never/there")); err != nil {
		t.Fatal(err)
	}
	if _, err := read("a/b/c"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a removed blob gave %v", err)
	}
	if got, err := read("a/bc/d"); got != "new" {
		t.Errorf("got %q, %v", got, err)
	}
}

func failingAfter(content string) io.Reader {
	return io.MultiReader(strings.NewReader(content), iotest.ErrReader(io.ErrUnexpectedEOF))
}
