package container

import (
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"cubby/internal/blockdev"
)

// A container's disk is a sparse file, and is written back long after a program
// was told that its write succeeded. If the host's disk is full then, that write is
// lost, unless the file's room was reserved.

// withDisk lends the container's own file system, mounted once more.
func (m *machine) withDisk(use func(root *os.File) error) error {
	device, err := blockdev.Attach(filepath.Join(m.Dir, diskFile))
	if err != nil {
		return err
	}
	defer device.Close()
	disk, err := mountDetached(device.Name(), "ext4")
	if err != nil {
		return err
	}
	defer disk.Close()
	return use(disk)
}

func (m *machine) Flush() error {
	return m.withDisk(func(root *os.File) error {
		fd, err := unix.Openat(int(root.Fd()), ".", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if err != nil {
			return os.NewSyscallError("open the disk", err)
		}
		defer unix.Close(fd)
		return os.NewSyscallError("syncfs", unix.Syncfs(fd))
	})
}

// HasLostWrites goes by ext4's counts: a failed write of data is a warning, and one of metadata an error.
func (m *machine) HasLostWrites() bool {
	name := m.loopName.Load()
	if name == nil {
		device, err := blockdev.Attach(filepath.Join(m.Dir, diskFile))
		if err != nil {
			return false
		}
		device.Close()
		name = new(filepath.Base(device.Name()))
		m.loopName.Store(name)
	}
	for _, counter := range []string{"warning_count", "errors_count"} {
		if count, err := os.ReadFile(filepath.Join("/sys/fs/ext4", *name, counter)); err == nil && strings.TrimSpace(string(count)) != "0" {
			return true
		}
	}
	return false
}
