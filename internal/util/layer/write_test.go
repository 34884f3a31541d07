package layer

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"
)

func write(ctx context.Context, t *testing.T, dir string, maxBytes int64) (io.Reader, error) {
	upper, err := os.Open(dir)
	check(t, err)
	defer upper.Close()
	var packed bytes.Buffer
	return &packed, Write(ctx, &packed, upper, maxBytes)
}

func TestWriteLeavesOutSocketsAndMountPoints(t *testing.T) {
	upper := t.TempDir()
	check(t, unix.Mknod(upper+"/socket", unix.S_IFSOCK, 0), os.MkdirAll(upper+"/proc/1", 0o755),
		os.Mkdir(upper+"/process", 0o755))
	packed, err := write(t.Context(), t, upper, 0)
	check(t, err)
	var names []string
	for entries := tar.NewReader(packed); err == nil; {
		var header *tar.Header
		if header, err = entries.Next(); err == nil {
			names = append(names, header.Name)
		}
	}
	if diff := cmp.Diff([]string{"./", "./process"}, names); diff != "" {
		t.Error(diff)
	}
}

func TestWriteKeepsToItsLimits(t *testing.T) {
	upper := t.TempDir()
	check(t, os.WriteFile(upper+"/a", make([]byte, 600), 0o600), os.Link(upper+"/a", upper+"/b"),
		os.WriteFile(upper+"/c", nil, 0o600), os.Truncate(upper+"/c", 400))
	if _, err := write(t.Context(), t, upper, 1000); err != nil {
		t.Errorf("at the limit, where a hard link counts once: %v", err)
	}
	if _, err := write(t.Context(), t, upper, 999); err == nil || !strings.Contains(err.Error(), `"/c"`) {
		t.Errorf("past the limit: %v", err)
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := write(ended, t, upper, 1000); !errors.Is(err, context.Canceled) {
		t.Errorf("once cancelled: %v", err)
	}
	root, err := os.OpenRoot(upper)
	check(t, err)
	check(t, root.MkdirAll(strings.Repeat(strings.Repeat("d", 255)+"/", 16), 0o700), root.Close())
	if _, err := write(t.Context(), t, upper, 1000); err == nil || !strings.Contains(err.Error(), "too long to be restored") {
		t.Errorf("with a path that Apply could not make: %.300v", err)
	}
}

func TestLinksCannotSwellAnArchive(t *testing.T) {
	upper := t.TempDir()
	check(t, os.WriteFile(upper+"/first", nil, 0o600))
	for i := range 2000 {
		check(t, os.Link(upper+"/first", fmt.Sprintf("%s/%0200d", upper, i)))
	}
	if _, err := write(t.Context(), t, upper, 16<<20); err != nil {
		t.Errorf("within the limit: %v", err)
	}
	packed, err := write(t.Context(), t, upper, 4<<20)
	if size := packed.(*bytes.Buffer).Len(); err == nil || !strings.Contains(err.Error(), "names and links") || size > 2<<20 {
		t.Errorf("past the limit, after %d bytes: %v", size, err)
	}
}
