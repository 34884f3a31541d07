package harness

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// Release returns the cubby binary of an earlier commit, built from the repository's
// history, and has the base image of that build cached. Both are kept for later runs.
func Release(t testing.TB, commit string) string {
	t.Helper()
	path := filepath.Join(userCache(t), "releases", commit, "cubby")
	Must(t, withFileLock(path+".lock", func() error {
		if _, err := os.Stat(path); err == nil {
			return nil
		}
		return buildCommit(Path(t), commit, path)
	}))
	images := imageCache(t)
	Must(t, withFileLock(images+".lock", func() error { return fillCache(t, path, images, "base") }))
	return path
}

// buildCommit creates the binary atomically.
func buildCommit(repository, commit, path string) error {
	source, archive, temporary := path+".source", path+".tar", path+".draft"
	defer os.RemoveAll(source)
	defer os.Remove(archive)
	if err := runQuietly(exec.Command("git", "-C", repository, "archive", "--output", archive, commit)); err != nil {
		return fmt.Errorf("this test needs commit %s of the repository's history; "+
			"in a shallow clone, run `git fetch --unshallow`: %w", commit, err)
	}
	if err := errors.Join(os.RemoveAll(source), os.Mkdir(source, 0o755)); err != nil {
		return err
	}
	// Without -trimpath, another folder would share nothing of Go's cache.
	build := exec.Command("go", "build", "-trimpath", "-buildvcs=false", "-o", temporary, "./cmd/cubby")
	build.Dir, build.Env = source, append(os.Environ(), "CGO_ENABLED=0")
	for _, step := range []*exec.Cmd{exec.Command("tar", "-xf", archive, "-C", source), build} {
		if err := runQuietly(step); err != nil {
			return err
		}
	}
	return os.Rename(temporary, path)
}
