// Package headroom keeps writes whose size users control from filling a disk, since running sandboxes and the database
// need free space.
package headroom

import (
	"fmt"
	"os"
	"syscall"
)

// Bytes is how much is left free.
const Bytes = 256 << 20

// File is a file whose writes fail with ENOSPC once less than Bytes would stay free.
type File struct{ file *os.File }

// Guard wraps a file, which the caller still closes.
func Guard(file *os.File) File { return File{file} }

// Expect returns ENOSPC if that many bytes cannot be written.
func (f File) Expect(bytes int64) error {
	var disk syscall.Statfs_t
	if err := syscall.Fstatfs(int(f.file.Fd()), &disk); err != nil {
		return os.NewSyscallError("fstatfs", err)
	}
	if free := int64(disk.Bavail) * int64(disk.Bsize); bytes > free-Bytes { //nolint:unconvert // Its type differs by system.
		return fmt.Errorf("the host's disk has %d MB free, and %d MB must stay so: %w", free>>20, Bytes>>20, syscall.ENOSPC)
	}
	return nil
}

func (f File) Write(data []byte) (int, error) {
	if err := f.Expect(int64(len(data))); err != nil {
		return 0, err
	}
	return f.file.Write(data)
}

func (f File) WriteAt(data []byte, offset int64) (int, error) {
	if err := f.Expect(int64(len(data))); err != nil {
		return 0, err
	}
	return f.file.WriteAt(data, offset)
}
