package harness

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"cubby/internal/host/runtime/cgroup"
)

// MemoryLimit is a cgroup that stands in for a small host. It holds a server and all its sandboxes.
type MemoryLimit struct {
	// Prefix is for Options.
	Prefix []string

	dir     string
	unified bool
}

// LimitMemory makes a memory cgroup beneath the test's own cgroup. Call it before Start, so that it is removed after the server.
func LimitMemory(t testing.TB, megabytes int) *MemoryLimit {
	t.Helper()
	own, err := cgroup.Own()
	Must(t, err)
	group, err := own.MakeParent("small-host-" + rand.Text()[:8])
	Must(t, err)
	// On v2 a group that hands controllers down holds no process, and the server takes this name for its own.
	leaf := group.Child("cubby-leaf")
	t.Cleanup(func() {
		Must(t, poll(Timeout, func() error { return errors.Join(leaf.Remove(), group.Remove()) }))
	})
	limit := &MemoryLimit{dir: group.Dirs["memory"], unified: group.Unified}
	joined := limit.dir
	if group.Unified {
		Must(t, leaf.MakeUnlimited())
		joined = leaf.Dirs["memory"]
	}
	limit.Prefix = []string{"sh", "-c", `echo $$ >"$0" && exec "$@"`, filepath.Join(joined, "cgroup.procs")}
	limit.Set(t, megabytes)
	return limit
}

// Take has another program on the small host hold that much memory, until release is called or the test ends.
func (l *MemoryLimit) Take(t testing.TB, bytes int64) (release func()) {
	t.Helper()
	fd, err := unix.MemfdCreate("ballast", unix.MFD_CLOEXEC)
	Must(t, err)
	ballast := os.NewFile(uintptr(fd), "ballast")
	release = func() { ballast.Close() }
	t.Cleanup(release)
	// Memory is charged to the cgroup of the process that allocates it.
	argv := slices.Concat(l.Prefix, []string{"fallocate", "-l", fmt.Sprint(bytes), "/dev/stdin"})
	take := exec.Command(argv[0], argv[1:]...)
	take.Stdin = ballast
	if out, err := take.CombinedOutput(); err != nil {
		t.Fatalf("fallocate: %v: %s", err, out)
	}
	return release
}

// Set changes the limit. It must stay above what cannot be reclaimed.
func (l *MemoryLimit) Set(t testing.TB, megabytes int) {
	t.Helper()
	file := "memory.limit_in_bytes"
	if l.unified {
		file = "memory.max"
	}
	Must(t, os.WriteFile(filepath.Join(l.dir, file), fmt.Append(nil, megabytes<<20), 0))
}
