package tree_test

import (
	"archive/tar"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	. "cubby/internal/storage/image/imagetest"
	"cubby/internal/storage/image/tree"
)

func tempFile(t testing.TB, content []byte) *os.File {
	file, err := os.Create(filepath.Join(t.TempDir(), "file"))
	Must(t, err)
	t.Cleanup(func() { Must(t, file.Close()) })
	_, err = file.Write(content)
	Must(t, err)
	return file
}

func treeOf(t *testing.T, members ...Member) *tree.Tree {
	files := tree.New(tree.Dir(0o755))
	Must(t, files.AddTar(t.Context(), bytes.NewReader(Tar(t, members...)), tempFile(t, nil)))
	return files
}

func TestLayers(t *testing.T) {
	lower := []Member{File("d/a", "1"), Link("d/b", "d/a"), Symlink("l", "/d")}
	for name, c := range map[string]struct {
		oci, upper []Member
		want       string
	}{
		"OCI whiteout":                      {oci: []Member{File("d/.wh.a", "")}, want: "d/ d/b=1 l->/d"},
		"OCI whiteout spares its own layer": {oci: []Member{File("d/a", "2"), File("d/.wh.a", "")}, want: "d/ d/a=2 d/b=1 l->/d"},
		"OCI opaque marker after a sibling": {oci: []Member{File("d/c", "3"), File("d/.wh..wh..opq", "")},
			want: "d/ d/c=3 l->/d"},
		"OCI opaque folder over a link": {oci: []Member{Dir("l"), File("l/.wh..wh..opq", "")}, want: "d/ d/a=1 d/b=1 l/"},
		"a file under a linked folder":  {oci: []Member{File("l/c", "3")}, want: "d/ d/a=1 d/b=1 d/c=3 l->/d"},
		"a hard link to a lower layer":  {oci: []Member{Link("c", "d/a")}, want: "c=1 d/ d/a=1 d/b=1 l->/d"},
		"names stay inside": {
			oci:  []Member{File("../../x", "x"), Symlink("up", "../../.."), File("up/y", "y")},
			want: "d/ d/a=1 d/b=1 l->/d up->../../.. x=x y=y",
		},
		"upper whiteouts that share an inode": {upper: []Member{Whiteout("./d/a"), Link("./l", "./d/a")}, want: "d/ d/b=1"},
		"upper opaque folder":                 {upper: []Member{Opaque("./d"), File("./d/c", "3")}, want: "d/ d/c=3 l->/d"},
		"upper opaque folder over a link":     {upper: []Member{Opaque("./l")}, want: "d/ d/a=1 d/b=1 l/"},
		"upper copy parts from its hard link": {upper: []Member{Dir("."), Dir("./d"), File("./d/a", "2")},
			want: "d/ d/a=2 d/b=1 l->/d"},
		"upper file with an OCI name": {upper: []Member{File("./.wh.d", "x")}, want: ".wh.d=x d/ d/a=1 d/b=1 l->/d"},
	} {
		t.Run(name, func(t *testing.T) {
			files := treeOf(t, lower...)
			Must(t, files.AddOCILayer(t.Context(), bytes.NewReader(Tar(t, c.oci...)), tempFile(t, nil)))
			Must(t, files.AddUpper(t.Context(), tempFile(t, Tar(t, c.upper...))))
			if got := List(t, files); got != c.want {
				t.Errorf("got  %s\nwant %s", got, c.want)
			}
		})
	}
}

func TestBadArchivesAreRefusedWithTheCause(t *testing.T) {
	var huge bytes.Buffer
	Must(t, tar.NewWriter(&huge).WriteHeader(&tar.Header{Name: "huge", Size: tree.MaxBytes + 1}))
	stranger := File("f", "")
	stranger.Uid = 1 << 32
	for want, archive := range map[string][]byte{
		"more than 64 GiB":   huge.Bytes(),
		"more than 256 deep": Tar(t, File(strings.Repeat("d/", tree.MaxDepth)+"f", "")),
		"nested": Tar(t, Symlink("l", strings.Repeat("d/", 200)),
			File("l/"+strings.Repeat("d/", 200)+"f", "")),
		"longer than 4095":           Tar(t, Symlink("l", strings.Repeat("x", 5000))),
		"name too long":              Tar(t, File(strings.Repeat("x", 256), "")),
		"too many levels":            Tar(t, Symlink("l", "l"), File("l/f", "")),
		"not a directory":            Tar(t, File("f", ""), File("f/g", "")),
		`"/absent", which is no`:     Tar(t, Link("l", "absent")),
		`"/d", which is no file`:     Tar(t, Dir("d"), Link("d/l", "d")),
		"root must be a directory":   Tar(t, File(".", "")),
		"out of range":               Tar(t, stranger),
		"unexpected EOF":             Tar(t, File("f", strings.Repeat("x", 5000)))[:2000],
		"archive/tar: invalid tar h": bytes.Repeat([]byte("no archive "), 100),
	} {
		streamed := treeOf(t).AddTar(t.Context(), bytes.NewReader(archive), tempFile(t, nil))
		inPlace := treeOf(t).AddUpper(t.Context(), tempFile(t, archive))
		for _, err := range []error{streamed, inPlace} {
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %q", err, want)
			}
		}
	}
}

func TestEntriesAreBounded(t *testing.T) {
	files, node := treeOf(t), tree.File(0o644, nil)
	for range tree.MaxEntries {
		if err := files.Put("f", node); err != nil {
			t.Fatal(err)
		}
	}
	if err := files.AddUpper(t.Context(), tempFile(t, Tar(t, Dir("d")))); !errors.Is(err, tree.ErrLimit) {
		t.Errorf("got %v", err)
	}
}

func TestSkimCountsEntries(t *testing.T) {
	block := bytes.Repeat(Tar(t, Dir("d"))[:512], 1000)
	var endless []io.Reader
	for range tree.MaxEntries/1000 + 1 {
		endless = append(endless, bytes.NewReader(block))
	}
	err := tree.Skim(t.Context(), io.MultiReader(endless...), func(int64) error { return nil })
	if !errors.Is(err, tree.ErrLimit) {
		t.Errorf("got %v", err)
	}
}

func TestFilesAreReadByName(t *testing.T) {
	files := treeOf(t, File("usr/bin/sh", "shell"), File("usr/empty", ""), Dir("tmp"), Symlink("sh", "/usr/../usr/bin/sh"))
	for name, want := range map[string]string{"usr/bin/sh": "shell", "usr/empty": "", "sh": "shell"} {
		node := files.Find(name)
		if got, err := io.ReadAll(node.Reader()); !node.IsRegular() || err != nil || string(got) != want {
			t.Errorf("%s holds %q, %v", name, got, err)
		}
	}
	for _, name := range []string{"tmp", "absent"} {
		if files.Find(name).IsRegular() {
			t.Errorf("%s is a regular file", name)
		}
	}
	for name, want := range map[string]*tree.Node{
		"/": nil, "sh": files.Root.Child("sh"), "/tmp": files.Find("tmp"), "sh/absent": nil,
	} {
		if got := files.Entry(name); got != want {
			t.Errorf("the entry %s is %v, want %v", name, got, want)
		}
	}
}

func TestCompiledPythonOutlivesRoundedTimes(t *testing.T) {
	const noted = 1_700_000_000
	for sourceTime, want := range map[int64]int64{noted: noted, noted + 1: noted, noted + 2: noted + 2} {
		source := File("./app/m.py", "x = 1")
		source.ModTime = time.Unix(sourceTime, 0)
		compiled, err := binary.Append(nil, binary.LittleEndian, []uint32{0x0a0d0df3, 0, noted, uint32(source.Size)})
		Must(t, err)
		files := treeOf(t)
		Must(t, files.AddUpper(t.Context(),
			tempFile(t, Tar(t, File("./app/__pycache__/m.cpython-313.pyc", string(compiled)), source))))
		if got := files.Find("app/m.py").ModTime.Unix(); got != want {
			t.Errorf("a source from %d is dated %d, want %d", sourceTime, got, want)
		}
	}
}
