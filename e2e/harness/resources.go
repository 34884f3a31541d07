package harness

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

// Resources is everything that a server holds on the host, in a form that is the
// same whenever it has no sandbox.
type Resources struct {
	Processes int
	// Children are the names of the server's child processes.
	Children               []string
	Mounts, Cgroups, Files []string
	Descriptors            []string
	// Namespaces are those that the server's threads are in; ones held open are among Descriptors.
	Namespaces []string
}

// Resources lists what the server holds now.
func (s *Server) Resources() Resources {
	// The harness's own connections would count as descriptors.
	s.HTTP.CloseIdleConnections()
	footprint := FootprintOf(s.DataDir)
	h := Resources{Processes: len(footprint.Processes), Mounts: footprint.Mounts, Cgroups: footprint.Cgroups}
	proc := fmt.Sprintf("/proc/%d", s.PID())
	// Errors are dropped: what vanishes as it is read is not held.
	each := func(pattern string, visit func(path string)) {
		paths, _ := filepath.Glob(pattern)
		for _, path := range paths {
			visit(path)
		}
	}
	each("/proc/[0-9]*", func(path string) {
		var pid int
		_, _ = fmt.Sscanf(path, "/proc/%d", &pid)
		if stat := ProcessStat(pid); stat != nil && "/proc/"+stat[1] == proc {
			name, _ := os.ReadFile(path + "/comm")
			h.Children = append(h.Children, strings.TrimSpace(string(name)))
		}
	})
	each(proc+"/task/*/ns/*", func(path string) {
		if namespace, err := os.Readlink(path); err == nil {
			h.Namespaces = append(h.Namespaces, namespace)
		}
	})
	each(proc+"/fd/*", func(path string) {
		// The store's connections, and the namespaces that map containers' ids, are kept for the next peak of load.
		target, err := os.Readlink(path)
		if kind, _, _ := strings.Cut(target, ":["); err == nil && kind != "user" &&
			!strings.Contains(filepath.Base(target), ".db") {
			h.Descriptors = append(h.Descriptors, kind)
		}
	})
	_ = filepath.WalkDir(s.DataDir, func(path string, _ fs.DirEntry, _ error) error {
		h.Files = append(h.Files, path)
		return nil
	})
	slices.Sort(h.Children)
	slices.Sort(h.Descriptors)
	h.Namespaces = slices.Compact(slices.Sorted(slices.Values(h.Namespaces)))
	return h
}

// IdleResources returns what an idle server holds. It uses one sandbox first, so that whatever is made on first use exists.
func IdleResources(t *testing.T, server *Server) Resources {
	t.Helper()
	sandbox := server.Create(t, nil)
	sandbox.Run(t, "true")
	busy := server.Resources()
	sandbox.Kill(t)
	var idle Resources
	Eventually(t, func() error {
		earlier := server.Resources()
		time.Sleep(500 * time.Millisecond)
		if idle = server.Resources(); idle.Processes != 1 || !cmp.Equal(earlier, idle) {
			return fmt.Errorf("the server has not come to rest: %+v", idle)
		}
		return nil
	})
	if busy.Processes <= idle.Processes || len(busy.Cgroups) <= len(idle.Cgroups) || len(busy.Files) <= len(idle.Files) {
		t.Fatalf("a sandbox does not show, so neither would a leak: %+v", busy)
	}
	return idle
}

// AwaitResources waits until the server holds exactly the wanted resources.
func AwaitResources(t *testing.T, server *Server, want Resources) {
	t.Helper()
	Eventually(t, func() error {
		if diff := cmp.Diff(want, server.Resources()); diff != "" {
			return fmt.Errorf("the server holds (-before +now):\n%s", diff)
		}
		return nil
	})
}
