// Package harness runs real Cubby servers for end-to-end tests, points real
// clients at them, and fails a test whose server leaves anything behind.
//
// It needs root. Three variables change where it finds things:
//
//	CUBBY_TEST_BINARY  a cubby binary to test, in place of one built from this tree
//	CUBBY_TEST_SERVER  a race build of that binary, which then runs the servers
//	CUBBY_TEST_IMAGES  the folder that keeps built images from one run to the next
package harness

import (
	"errors"
	"fmt"
	"iter"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// Timeout bounds each wait for something that takes a moment on an idle host.
const Timeout = 2 * time.Minute

// Eventually waits until check returns nil, and fails with its last error if it never does.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	Must(t, poll(Timeout, check))
}

// InOrder walks a table of cases by name, so that cases which share a server run in the same order every time.
func InOrder[Case any](cases map[string]Case) iter.Seq2[string, Case] {
	return func(yield func(string, Case) bool) {
		for _, name := range slices.Sorted(maps.Keys(cases)) {
			if !yield(name, cases[name]) {
				return
			}
		}
	}
}

// Path returns the absolute path of a file of the source tree.
func Path(t testing.TB, elem ...string) string {
	t.Helper()
	root, err := sourceRoot()
	Must(t, err)
	return filepath.Join(append([]string{root}, elem...)...)
}

// Binary returns the cubby binary under test.
func Binary(t testing.TB) string {
	t.Helper()
	path, err := binary()
	Must(t, err)
	return path
}

var sourceRoot = sync.OnceValues(func() (string, error) {
	dir, err := os.Getwd()
	for ; err == nil && dir != "/"; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir, nil
		}
	}
	return "", errors.Join(errors.New("run the tests from inside the source tree"), err)
})

var binary = sync.OnceValues(func() (string, error) {
	if path := os.Getenv("CUBBY_TEST_BINARY"); path != "" {
		return filepath.Abs(path)
	}
	root, err := sourceRoot()
	if err != nil {
		return "", err
	}
	// A fixed path lets go build skip the link when nothing has changed.
	path := filepath.Join(root, ".tools", "e2e", "cubby")
	return path, withFileLock(path+".lock", func() error {
		return runBuild(root, "scripts/build", path)
	})
})

// Build compiles a command of the source tree, such as ./cmd/cubby-bench, into a folder.
func Build(t testing.TB, command, dir string) {
	t.Helper()
	Must(t, runBuild(Path(t), "go", "build", "-o", dir+"/", command))
}

func runBuild(root, program string, args ...string) error {
	build := exec.Command(program, args...)
	build.Dir, build.Env = root, append(os.Environ(), "CGO_ENABLED=0")
	return runQuietly(build)
}

// withFileLock runs do while no other test process holds the same lock file.
func withFileLock(lockFile string, do func() error) error {
	if err := os.MkdirAll(filepath.Dir(lockFile), 0o755); err != nil {
		return err
	}
	lock, err := os.OpenFile(lockFile, os.O_CREATE|os.O_RDONLY, 0o644)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
		return err
	}
	return do()
}

func runQuietly(cmd *exec.Cmd) error {
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, out)
	}
	return nil
}

func poll(limit time.Duration, check func() error) error {
	deadline := time.Now().Add(limit)
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		err := check()
		if err == nil {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("after %s: %w", limit, err)
		}
		time.Sleep(pause)
	}
}

// Must ends the test if err is not nil.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
