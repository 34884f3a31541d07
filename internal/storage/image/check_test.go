package image_test

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"cubby/internal/storage/image"
	. "cubby/internal/storage/image/imagetest"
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
	if _, ok := store.Lookup("p", "key"); ok {
		t.Error("a damaged image was found")
	}
	Must(t, store.Verify(t.Context(), commit(t, store, File("a", "1"))))
}

func TestADamagedCacheEntryIsAMiss(t *testing.T) {
	dir := t.TempDir()
	store := open(t, dir)
	Must(t, store.Remember("p", "image", image.Image{Digest: commit(t, store, File("a", "1")), User: "someone"}))
	recipes, _ := filepath.Glob(filepath.Join(dir, image.RecipePattern))
	cacheEntry, err := os.ReadFile(recipes[0])
	Must(t, err)
	overwrite(t, recipes[0], int64(bytes.Index(cacheEntry, []byte("someone"))))
	if found, ok := store.Lookup("p", "image"); ok {
		t.Errorf("found %+v", found)
	}

	kept, err := store.KeepArchive("p", "step", writeText)
	Must(t, err)
	overwrite(t, kept.Path, 0)
	if _, ok := store.LookupArchive("p", "step"); ok {
		t.Error("a damaged archive was found")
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

// rottenImage has a write that hides from the file's times stand for damage beneath the file system.
func rottenImage(t *testing.T) (dir, digest string) {
	first, dir := t.TempDir(), t.TempDir()
	digest = commit(t, open(t, first), File("large", strings.Repeat("x", 32<<20)))
	image.Share(first, dir)
	path := open(t, dir).Path(digest)
	before, err := os.Stat(path)
	Must(t, err)
	overwrite(t, path, 1<<20)
	Must(t, os.Chtimes(path, before.ModTime(), before.ModTime()))
	return dir, digest
}

func TestACheckExpires(t *testing.T) {
	dir, digest := rottenImage(t)
	path := filepath.Join(dir, image.FileName(digest)+".checked")
	fresh, err := os.ReadFile(path)
	Must(t, err)
	for field, value := range map[string]string{"boot": "another", "at": time.Now().Add(-25 * time.Hour).Format(time.RFC3339)} {
		expired := regexp.MustCompile(`"`+field+`":"[^"]*"`).ReplaceAll(fresh, []byte(`"`+field+`":"`+value+`"`))
		Must(t, os.WriteFile(path, expired, 0o600))
		store := open(t, dir)
		Must(t, store.Check(t.Context(), digest))
		store.RecheckExpired(t.Context())
		for _, err := range []error{store.Check(t.Context(), digest), open(t, dir).Check(t.Context(), digest)} {
			if !errors.Is(err, image.ErrDamaged) {
				t.Errorf("with %s %s: %v", field, value, err)
			}
		}
	}
}

func TestOnlyVerifyRepeatsAFreshCheck(t *testing.T) {
	linked, digest := rottenImage(t)
	store := open(t, linked)
	store.RecheckExpired(t.Context())
	Must(t, store.Check(t.Context(), digest))

	for _, err := range []error{
		store.Verify(t.Context(), digest), store.Check(t.Context(), digest), open(t, linked).Check(t.Context(), digest),
	} {
		if !errors.Is(err, image.ErrDamaged) {
			t.Error(err)
		}
	}
}
