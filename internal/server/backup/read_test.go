package backup

import (
	"archive/tar"
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"cubby/internal/storage/db"
)

func backupOf(manifest Manifest, names ...string) []byte {
	var plain bytes.Buffer
	archive := tar.NewWriter(&plain)
	err := addManifest(archive, manifest)
	for i := 0; err == nil && i < len(names); i++ {
		if err = archive.WriteHeader(&tar.Header{Name: names[i], Mode: 0o600, Size: 2}); err == nil {
			_, err = archive.Write([]byte("ab"))
		}
	}
	if err != nil || archive.Close() != nil {
		return nil // No tar can hold such a name.
	}
	encoder, _ := zstd.NewWriter(nil)
	return encoder.EncodeAll(plain.Bytes(), nil)
}

func TestNoPartOfABackupPassesForAWholeOne(t *testing.T) {
	whole := backupOf(Manifest{Format: formatVersion}, "volumes/a/disk@3", db.FileName)
	for length := range len(whole) {
		if _, err := Check(bytes.NewReader(whole[:length])); err == nil {
			t.Fatalf("%d of %d bytes passed", length, len(whole))
		}
	}
	dir := t.TempDir()
	_, err := Restore(t.Context(), bytes.NewReader(whole), dir)
	if content, _ := os.ReadFile(filepath.Join(dir, "volumes/a/disk")); err != nil || string(content) != "\x00\x00\x00ab" {
		t.Errorf("the disk is %q, %v", content, err)
	}
	_, err = Check(bytes.NewReader(backupOf(Manifest{Format: formatVersion + 1}, db.FileName)))
	if err == nil || !strings.Contains(err.Error(), "upgrade") {
		t.Errorf("a newer format returned %v", err)
	}
}

func FuzzARestoreStaysInItsDirectory(f *testing.F) {
	for _, name := range []string{"a", "../../out", "/out", "a@-1", "a@x", "a/../../../out"} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		outer := t.TempDir()
		dir := filepath.Join(outer, "data")
		if err := os.Mkdir(dir, 0o700); err != nil {
			t.Fatal(err)
		}
		_, err := Restore(t.Context(), bytes.NewReader(backupOf(Manifest{Format: formatVersion}, name, db.FileName)), dir)
		beside, _ := os.ReadDir(outer)
		if inside, _ := os.ReadDir(dir); len(beside) != 1 || err != nil && len(inside) > 0 {
			t.Errorf("%q left %v and %v, with %v", name, beside, inside, err)
		}
	})
}
