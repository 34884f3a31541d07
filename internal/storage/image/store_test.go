package image_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"testing"
	"testing/synctest"
	"time"

	"cubby/internal/storage/image"
	. "cubby/internal/storage/image/imagetest"
)

const day = 24 * time.Hour

func open(t *testing.T, dir string) *image.Store {
	store, err := image.Open(dir)
	Must(t, err)
	return store
}

func commit(t *testing.T, store *image.Store, members ...Member) string {
	edited := store.New()
	defer edited.Close()
	Must(t, edited.AddTar(t.Context(), bytes.NewReader(Tar(t, members...))))
	digest, err := edited.Commit(t.Context())
	Must(t, err)
	return digest
}

func names(t *testing.T, dir string) []string {
	found, err := filepath.Glob(filepath.Join(dir, "*"))
	Must(t, err)
	return found
}

func TestAnImageIsNamedByItsContent(t *testing.T) {
	dir := t.TempDir()
	store := open(t, dir)
	digest := commit(t, store, File("a", "1"), File("b", "2"))
	content, err := os.ReadFile(store.Path(digest))
	Must(t, err)
	if want := fmt.Sprintf("%x", sha256.Sum256(content)); digest != want {
		t.Errorf("got %s, want %s", digest, want)
	}
	if again := commit(t, store, File("b", "2"), File("a", "1")); again != digest || len(names(t, dir)) != 1 {
		t.Errorf("the same files in another order left %v", names(t, dir))
	}
}

func TestASandboxsChangesMakeANewImage(t *testing.T) {
	store := open(t, t.TempDir())
	parent := commit(t, store, File("kept", "k"), File("gone", "g"))
	edited, err := store.Edit(parent)
	Must(t, err)
	defer edited.Close()
	upper := TarFile(t, Whiteout("./gone"), File("./new", "n"), File("./.cubby/agent", ""))
	Must(t, edited.AddUpper(t.Context(), upper))
	Must(t, errors.Join(os.Remove(upper), os.Remove(store.Path(parent))))
	digest, err := edited.Commit(t.Context())
	Must(t, err)

	child, err := store.Edit(digest)
	Must(t, err)
	defer child.Close()
	if got, want := List(t, child.Files), ".cubby/ kept=k new=n"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestUnfinishedWorkLeavesNothing(t *testing.T) {
	dir := t.TempDir()
	store := open(t, dir)
	edited := store.New()
	defer edited.Close()
	Must(t, edited.AddTar(t.Context(), bytes.NewReader(Tar(t, File("a", "1")))))
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := edited.Commit(ctx); !errors.Is(err, context.Canceled) || len(names(t, dir)) != 0 {
		t.Errorf("got %v, and left %v", err, names(t, dir))
	}

	work, err := store.TempDir()
	Must(t, err)
	Must(t, os.WriteFile(filepath.Join(work, "half"), nil, 0o600))
	open(t, dir)
	if len(names(t, dir)) != 0 {
		t.Errorf("a restart left %v", names(t, dir))
	}
}

func TestCacheEntriesPersistAndBelongToAProject(t *testing.T) {
	dir := t.TempDir()
	store := open(t, dir)
	want := image.Image{Digest: commit(t, store), Env: map[string]string{"A": "b"}, User: "u", Workdir: "/w"}
	Must(t, store.Remember("one", "../key", want))

	cloneDir := t.TempDir()
	for _, name := range names(t, dir) {
		Must(t, os.Link(name, filepath.Join(cloneDir, filepath.Base(name))))
	}
	Must(t, open(t, cloneDir).Remember("one", "../key", image.Image{Digest: want.Digest}))

	store = open(t, dir)
	if got, ok := store.Lookup("one", "../key"); !ok || !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, %v", got, ok)
	}
	if _, ok := store.Lookup("two", "../key"); ok {
		t.Error("another project found it")
	}
	Must(t, os.Remove(store.Path(want.Digest)))
	if _, ok := store.Lookup("one", "../key"); ok || store.Remember("one", "other", want) == nil {
		t.Error("an image that is gone was found or remembered")
	}
}

func TestCollect(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		store := open(t, dir)
		digests := map[string]string{}
		for _, name := range []string{"in use", "orphan", "stale", "looked up"} {
			digests[name] = commit(t, store, File(name, ""))
			if name != "orphan" {
				Must(t, store.Remember("p", name, image.Image{Digest: digests[name]}))
			}
		}
		time.Sleep(6 * day)
		store.Lookup("p", "looked up")
		time.Sleep(2 * day)
		digests["just made"] = commit(t, store, File("just made", ""))
		building, err := store.TempDir()
		Must(t, err)

		Must(t, store.Collect(map[string]bool{digests["in use"]: true}, 7*day, unpinned))
		for name, want := range map[string]bool{
			"in use": true, "looked up": true, "just made": true, "orphan": false, "stale": false,
		} {
			if _, err := os.Stat(store.Path(digests[name])); (err == nil) != want {
				t.Errorf("%s: kept is %v", name, !want)
			}
		}
		if _, ok := store.Lookup("p", "in use"); !ok {
			t.Error("the recipe of an image in use was forgotten")
		}

		time.Sleep(8 * day)
		Must(t, store.Collect(nil, 7*day, unpinned))
		if left := names(t, dir); len(left) != 1 || left[0] != building {
			t.Errorf("left %v, want only the folder of the build under way", left)
		}
	})
}

func unpinned(_ string, remove func() error) error { return remove() }

func TestACommitThatFailsDoesNotHoldItsImageForAnHour(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := open(t, t.TempDir())
		path := store.Path(commit(t, store, File("a", "")))
		time.Sleep(day)
		// A directory in its place fails the rename, and is then collected as the image would be.
		Must(t, errors.Join(os.Remove(path), os.Mkdir(path, 0o700)))
		edited := store.New()
		defer edited.Close()
		Must(t, edited.AddTar(t.Context(), bytes.NewReader(Tar(t, File("a", "")))))
		if _, err := edited.Commit(t.Context()); err == nil {
			t.Fatal("the commit succeeded")
		}
		time.Sleep(time.Minute)
		Must(t, store.Collect(nil, day, unpinned))
		if _, err := os.Stat(path); err == nil {
			t.Error("the image is kept")
		}
	})
}
