package gvisor

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"syscall"

	"cubby/internal/util/wait"
)

// kernelFile gives a path to a file that has no name, since only gVisor's kernel holds it.
// The kernel holds volumes' files too, which the guest names, so the whole path must match.
func (m *machine) kernelFile(pattern string) string {
	wanted := regexp.MustCompile("^" + pattern + ` \(deleted\)$`)
	descriptors := fmt.Sprintf("/proc/%d/fd", m.PID)
	entries, _ := os.ReadDir(descriptors)
	for _, entry := range entries {
		path := filepath.Join(descriptors, entry.Name())
		if name, _ := os.Readlink(path); wanted.MatchString(name) {
			return path
		}
	}
	return ""
}

// diskUsed measures the overlay's backing file.
func (m *machine) diskUsed() int64 {
	var stat syscall.Stat_t
	dir, _ := filepath.EvalSymlinks(m.Dir)
	_ = syscall.Stat(m.kernelFile(regexp.QuoteMeta(dir)+`/runsc-filestore-\d+`), &stat)
	return stat.Blocks * 512
}

// status is all zeros for a build that keeps none.
func (m *machine) status() (status Status) {
	path, _ := m.statusPath.Load().(string)
	if path == "" {
		if path = m.kernelFile("/memfd:" + StatusName); path == "" {
			return status
		}
		m.statusPath.Store(path)
	}
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return status
	}
	defer file.Close()
	_ = binary.Read(io.NewSectionReader(file, 0, int64(binary.Size(status))), binary.NativeEndian, &status)
	return status
}

// LacksDiskRoom takes a moment if a store has been retried lately, to see whether that goes on.
func (m *machine) LacksDiskRoom() bool {
	retries := m.status().DiskRetries
	if retries == m.pastDiskRetries.Load() {
		return false
	}
	for range 8 {
		if m.Nap(DiskRetryInterval); m.status().DiskRetries != retries {
			return true
		}
	}
	m.pastDiskRetries.Store(retries)
	return false
}

// untilDiskIsFull gives a context that ends with errDiskFull once a store waits for room.
func (m *machine) untilDiskIsFull(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		for wait.For(ctx, DiskRetryInterval) == nil {
			if m.LacksDiskRoom() {
				cancel(errDiskFull)
			}
		}
	}()
	return ctx, func() { cancel(nil) }
}
