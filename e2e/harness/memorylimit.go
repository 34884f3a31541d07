package harness

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"cubby/internal/runtime/cgroup"
)

// MemoryLimit is a cgroup that stands in for a small host. It holds a server and all its sandboxes.
type MemoryLimit struct {
	// Prefix is for Options.
	Prefix []string

	dir     string
	unified bool
}

// LimitMemory makes one beneath the test's own cgroup. Call it before Start, so that it is removed after the server.
func LimitMemory(t testing.TB, megabytes int) *MemoryLimit {
	t.Helper()
	own, err := cgroup.Own()
	must(t, err)
	group, err := own.MakeParent("small-host-" + rand.Text()[:8])
	must(t, err)
	// On v2 a group that hands controllers down holds no process, and the server takes this name for its own.
	leaf := group.Child("cubby-leaf")
	t.Cleanup(func() {
		must(t, poll(Patience, func() error { return errors.Join(leaf.Remove(), group.Remove()) }))
	})
	limit := &MemoryLimit{dir: group.Dirs["memory"], unified: group.Unified}
	joined := limit.dir
	if group.Unified {
		must(t, leaf.MakeUnlimited())
		joined = leaf.Dirs["memory"]
	}
	limit.Prefix = []string{"sh", "-c", `echo $$ >"$0" && exec "$@"`, filepath.Join(joined, "cgroup.procs")}
	limit.Set(t, megabytes)
	return limit
}

// Set changes the limit. It must stay above what cannot be reclaimed.
func (l *MemoryLimit) Set(t testing.TB, megabytes int) {
	t.Helper()
	file := "memory.limit_in_bytes"
	if l.unified {
		file = "memory.max"
	}
	must(t, os.WriteFile(filepath.Join(l.dir, file), fmt.Append(nil, megabytes<<20), 0))
}
