package snapstore

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"cubby/internal/model"
)

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T) *Store {
	v, err := Open(t.TempDir())
	must(t, err)
	return v
}

func saving(content []byte) func(model.SaveTarget) error {
	return func(to model.SaveTarget) (err error) {
		if to.Files != nil {
			_, err = to.Files.Write(content)
		}
		if to.Memory != "" {
			err = errors.Join(err, writePrivate(filepath.Join(to.Memory, "state"), content),
				writePrivate(filepath.Join(to.Memory, "pages"), content))
		}
		return err
	}
}

func flip(path string) error {
	content, err := os.ReadFile(path)
	if err == nil {
		content[len(content)/2] ^= 1
		err = writePrivate(path, content)
	}
	return err
}

func TestDamageToAnyPartIsFound(t *testing.T) {
	v, ctx := open(t), t.Context()
	damages := map[string]func(string) error{
		"changed": flip, "emptied": func(path string) error { return os.Truncate(path, 0) }, "removed": os.Remove,
	}
	for _, part := range []string{"memory/state", "memory/pages", memorySums, filesTar, filesSums + "*"} {
		for name, damage := range damages {
			must(t, v.Write("s", Options{Memory: true, FilesToo: true}, saving(bytes.Repeat([]byte("x"), 9000))),
				v.CheckMemory(ctx, "s"), v.CheckFiles(ctx, "s"))
			paths, err := filepath.Glob(filepath.Join(v.Path("s"), part))
			must(t, err, damage(paths[0]))
			if err := errors.Join(v.CheckMemory(ctx, "s"), v.CheckFiles(ctx, "s")); !errors.Is(err, ErrDamaged) {
				t.Errorf("%s, %s: %v", part, name, err)
			}
			if err := v.Verify(ctx, "s"); !errors.Is(err, ErrDamaged) && (part != filesTar || name != "removed") {
				t.Errorf("Verify of %s, %s: %v", part, name, err)
			}
			v.Remove("s")
		}
	}
}

func TestAChangeThatKeepsTheFilesTimeIsFound(t *testing.T) {
	v := open(t)
	// It is large enough not to be read again while it is unchanged.
	must(t, v.Write("s", Options{Transient: true}, saving(make([]byte, 32<<20))), v.CheckFiles(t.Context(), "s"))
	before, err := os.Stat(v.FilesPath("s"))
	must(t, err, flip(v.FilesPath("s")), os.Chtimes(v.FilesPath("s"), before.ModTime(), before.ModTime()))
	if err := v.CheckFiles(t.Context(), "s"); !errors.Is(err, ErrDamaged) {
		t.Fatal(err)
	}
}

func TestSnapshotsWithSizesAloneStillOpen(t *testing.T) {
	v, ctx := open(t), t.Context()
	must(t, os.MkdirAll(v.MemoryPath("old"), 0o700))
	for name, content := range map[string]string{
		"memory/state": "12345", "sizes.json": `{"state":5}`, "files.tar": "123", "files.size.3": "",
	} {
		must(t, writePrivate(filepath.Join(v.Path("old"), name), []byte(content)))
	}
	must(t, v.CheckMemory(ctx, "old"), v.CheckFiles(ctx, "old"), v.CopyFiles("old", "files"), v.CheckFiles(ctx, "files"))
	if summed, err := v.Inspect(ctx, "old", true); summed || err != nil {
		t.Fatalf("summed: %v, %v", summed, err)
	}
	must(t, os.Truncate(v.FilesPath("old"), 2), os.Truncate(filepath.Join(v.MemoryPath("old"), "state"), 2))
	for _, err := range []error{v.CheckMemory(ctx, "old"), v.CheckFiles(ctx, "old")} {
		if !errors.Is(err, ErrDamaged) {
			t.Error(err)
		}
	}
}

func TestEitherNodesTarMatchesAmongTheSumsOfBoth(t *testing.T) {
	v, ctx := open(t), t.Context()
	must(t, v.Write("s", Options{Memory: true}, saving([]byte("memory"))), v.AddFiles("s", saving([]byte("one"))),
		v.AddFiles("s", saving([]byte("two"))))
	for content, whole := range map[string]bool{"one": true, "two": true, "six": false} {
		must(t, writePrivate(v.FilesPath("s"), []byte(content)))
		if err := v.CheckFiles(ctx, "s"); (err == nil) != whole {
			t.Errorf("%s: %v", content, err)
		}
	}
}

func TestADamagedBinaryIsReplacedOrRefused(t *testing.T) {
	dir, ctx := t.TempDir(), t.Context()
	v, err := Open(dir)
	must(t, err)
	own := v.BinaryPath(v.Binary)
	must(t, flip(own), v.CheckBinary(ctx, v.Binary), v.VerifyBinary(ctx, v.Binary), flip(own))
	v, err = Open(dir)
	must(t, err, v.VerifyBinary(ctx, v.Binary))

	const other = "ca978112ca1bbdcafac231b39a23dc4da786eff8147c4e72b9807785afee48bb"
	must(t, writePrivate(v.BinaryPath(other), []byte("a")), v.CheckBinary(ctx, other), flip(v.BinaryPath(other)))
	if err := v.CheckBinary(ctx, other); !errors.Is(err, ErrDamagedBinary) {
		t.Fatal(err)
	}
}
