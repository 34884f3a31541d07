package layer

import (
	"archive/tar"
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"
	"time"
)

type entry struct {
	tar.Header
	content string
}

func check(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func archive(t *testing.T, entries ...entry) []byte {
	var packed bytes.Buffer
	writer := tar.NewWriter(&packed)
	for _, e := range entries {
		e.Size, e.ModTime = int64(len(e.content)), time.Unix(1000, 0)
		check(t, writer.WriteHeader(&e.Header))
		_, err := io.WriteString(writer, e.content)
		check(t, err)
	}
	check(t, writer.Close())
	return packed.Bytes()
}

func file(name, content string) entry {
	return entry{tar.Header{Name: name, Typeflag: tar.TypeReg, Mode: 0o644}, content}
}

func TestTruncatedLayerNamesTheFile(t *testing.T) {
	err := Apply(t.TempDir(), bytes.NewReader(archive(t, file("report", strings.Repeat("x", 2000)))[:1000]))
	if !errors.Is(err, io.ErrUnexpectedEOF) || !strings.Contains(err.Error(), "/report") {
		t.Fatalf("got %v", err)
	}
}
