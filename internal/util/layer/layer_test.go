package layer

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"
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

func folder(name string) entry {
	return entry{Header: tar.Header{Name: name, Typeflag: tar.TypeDir, Mode: 0o755}}
}

func file(name, content string) entry {
	return entry{tar.Header{Name: name, Typeflag: tar.TypeReg, Mode: 0o644}, content}
}

func TestLayerReplacesWhatIsThere(t *testing.T) {
	root := t.TempDir()
	base := archive(t, folder("gone/"), file("gone/x", ""), file("also-gone", ""), folder("merged/"), file("merged/kept", ""), folder("opaque/"), file("opaque/hidden", ""),
		folder("was-folder/"), file("was-folder/x", ""), entry{Header: tar.Header{Name: "was-link", Typeflag: tar.TypeSymlink, Linkname: "merged"}})
	opaque := folder("./opaque/")
	opaque.PAXRecords = map[string]string{"SCHILY.xattr.trusted.overlay.opaque": "y"}
	program := file("./was-folder", "program")
	program.Mode, program.Uid, program.PAXRecords = 0o4755, 7, map[string]string{"SCHILY.xattr.user.note": "kept"}
	sparse := strings.Repeat("\x00", 3<<20) + "x" + strings.Repeat("\x00", 1<<20)
	upper := archive(t, folder("./"), folder("./merged/"), file("./merged/sparse", sparse), opaque, program, folder("./was-link/"), file("./was-link/new", ""),
		folder("./proc/"), file("./proc/x", ""), folder("./.cubby/"),
		entry{Header: tar.Header{Name: "./gone", Typeflag: tar.TypeChar}},
		entry{Header: tar.Header{Name: "./also-gone", Typeflag: tar.TypeLink, Linkname: "./gone"}},
		entry{Header: tar.Header{Name: "./fifo", Typeflag: tar.TypeFifo, Mode: 0o600}},
		entry{Header: tar.Header{Name: "./hard", Typeflag: tar.TypeLink, Linkname: "./was-folder"}})
	check(t, Apply(root, bytes.NewReader(base)), Apply(root, bytes.NewReader(upper)))

	var got []string
	check(t, filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		got = append(got, fmt.Sprint(strings.TrimPrefix(path, root), " ", info.Mode(), " ", info.ModTime().Unix()))
		return err
	}))
	want := []string{
		" drwxr-xr-x 1000", "/fifo prw------- 1000", "/hard urwxr-xr-x 1000", "/merged drwxr-xr-x 1000", "/merged/kept -rw-r--r-- 1000", "/merged/sparse -rw-r--r-- 1000",
		"/opaque drwxr-xr-x 1000", "/was-folder urwxr-xr-x 1000", "/was-link drwxr-xr-x 1000", "/was-link/new -rw-r--r-- 1000",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}

	var hard, holes unix.Stat_t
	note := make([]byte, 4)
	_, noteErr := unix.Getxattr(root+"/hard", "user.note", note)
	content, err := os.ReadFile(root + "/merged/sparse")
	check(t, noteErr, err, unix.Stat(root+"/hard", &hard), unix.Stat(root+"/merged/sparse", &holes))
	if hard.Nlink != 2 || hard.Uid != 7 || string(note) != "kept" {
		t.Errorf("the hard link is %+v with the note %q", hard, note)
	}
	if string(content) != sparse || holes.Blocks*512 > 1<<20 {
		t.Errorf("the sparse file has %d bytes in %d blocks", len(content), holes.Blocks)
	}
}

func TestCutLayerNamesTheFile(t *testing.T) {
	err := Apply(t.TempDir(), bytes.NewReader(archive(t, file("report", strings.Repeat("x", 2000)))[:1000]))
	if !errors.Is(err, io.ErrUnexpectedEOF) || !strings.Contains(err.Error(), "/report") {
		t.Fatalf("got %v", err)
	}
}
