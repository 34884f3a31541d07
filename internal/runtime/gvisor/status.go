package gvisor

import (
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// kernelFile gives a path to a file that has no name, since only gVisor's kernel holds it.
func (m *machine) kernelFile(namePart string) string {
	descriptors := fmt.Sprintf("/proc/%d/fd", m.PID)
	entries, _ := os.ReadDir(descriptors)
	for _, entry := range entries {
		path := filepath.Join(descriptors, entry.Name())
		if name, _ := os.Readlink(path); strings.Contains(name, namePart) {
			return path
		}
	}
	return ""
}

// diskUsed measures the overlay's backing file.
func (m *machine) diskUsed() int64 {
	var stat syscall.Stat_t
	_ = syscall.Stat(m.kernelFile("/runsc-filestore-"), &stat)
	return stat.Blocks * 512
}

// status is all zeros for a build that keeps none.
func (m *machine) status() (status Status) {
	m.findStatus.Do(func() { m.statusPath = m.kernelFile("/memfd:" + StatusName) })
	file, err := os.OpenFile(m.statusPath, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return status
	}
	defer file.Close()
	_ = binary.Read(io.NewSectionReader(file, 0, int64(binary.Size(status))), binary.NativeEndian, &status)
	return status
}

func (m *machine) LacksDiskRoom() bool { return m.status().AwaitsDisk != 0 }
