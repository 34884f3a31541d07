package gvisor

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"syscall"
	"time"
)

// DiskRetryInterval is how often gVisor's kernel repeats a store that found no space on the host's disk.
const DiskRetryInterval = 50 * time.Millisecond

// kernelFile returns a /proc path to an unlinked file that gVisor's kernel has open. The
// kernel also has volumes' files open, which the guest names, so the whole path must match.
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

// status returns all zeros for a machine of an older release, which publishes no Status.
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
	// Another build's Status may be shorter.
	encoded := make([]byte, binary.Size(status))
	_, _ = file.ReadAt(encoded, 0)
	_, _ = binary.Decode(encoded, binary.NativeEndian, &status)
	return status
}

// IsDiskFull blocks briefly if a store was retried recently, to see whether the retries continue.
func (m *machine) IsDiskFull() bool {
	retries := m.status().DiskRetries
	if retries == m.pastDiskRetries.Load() {
		return false
	}
	for range 8 {
		m.Sleep(DiskRetryInterval)
		if m.status().DiskRetries != retries {
			return true
		}
	}
	m.pastDiskRetries.Store(retries)
	return false
}
