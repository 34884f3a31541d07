package image_test

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"cubby/internal/image"
	. "cubby/internal/image/imagetest"
)

func overwrite(t *testing.T, path string, at int64) {
	Must(t, os.Chmod(path, 0o600))
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	Must(t, err)
	_, err = file.WriteAt([]byte("?"), at)
	Must(t, errors.Join(err, file.Close()))
}

func TestADamagedImageIsRefusedUntilItIsMadeAgain(t *testing.T) {
	store := open(t, t.TempDir())
	digest := commit(t, store, File("a", "1"))
	Must(t, errors.Join(store.Remember("p", "key", image.Image{Digest: digest}), store.Check(t.Context(), digest)))
	overwrite(t, store.Path(digest), 5)
	if err := store.Check(t.Context(), digest); !errors.Is(err, image.ErrDamaged) {
		t.Fatal(err)
	}
	if _, ok := store.Recall("p", "key"); ok {
		t.Error("a damaged image was recalled")
	}
	Must(t, store.Verify(t.Context(), commit(t, store, File("a", "1"))))
}

func TestADamagedCacheEntryIsAMiss(t *testing.T) {
	dir := t.TempDir()
	store := open(t, dir)
	Must(t, store.Remember("p", "image", image.Image{Digest: commit(t, store, File("a", "1")), User: "someone"}))
	recipes, _ := filepath.Glob(filepath.Join(dir, image.RecipePattern))
	recipe, err := os.ReadFile(recipes[0])
	Must(t, err)
	overwrite(t, recipes[0], int64(bytes.Index(recipe, []byte("someone"))))
	if recalled, ok := store.Recall("p", "image"); ok {
		t.Errorf("recalled %+v", recalled)
	}

	kept, err := store.KeepArchive("p", "step", writeText)
	Must(t, err)
	overwrite(t, kept.Path, 0)
	if _, ok := store.RecallArchive("p", "step"); ok {
		t.Error("a damaged archive was recalled")
	}
	Must(t, store.Collect(nil, day, unpinned))
	if _, err := os.Stat(kept.Path); err == nil {
		t.Error("a damaged archive was kept")
	}
}

func writeText(w io.Writer) error {
	_, err := io.WriteString(w, "changes")
	return err
}

// A write that hides from the file's times stands for damage beneath the file system, and shows whether the image is read.
func TestAnUnchangedImageIsReadAgainOnlyByVerify(t *testing.T) {
	first, linked := t.TempDir(), t.TempDir()
	digest := commit(t, open(t, first), File("large", strings.Repeat("x", 32<<20)))
	image.Share(first, linked)
	store := open(t, linked)
	before, err := os.Stat(store.Path(digest))
	Must(t, err)
	overwrite(t, store.Path(digest), 1<<20)
	Must(t, errors.Join(os.Chtimes(store.Path(digest), before.ModTime(), before.ModTime()), store.Check(t.Context(), digest)))

	for _, err := range []error{store.Verify(t.Context(), digest), store.Check(t.Context(), digest), open(t, linked).Check(t.Context(), digest)} {
		if !errors.Is(err, image.ErrDamaged) {
			t.Error(err)
		}
	}
}
