// Package headroom keeps writes of a size that others choose from taking the
// last of a disk, which running sandboxes and the records need.
package headroom

import (
	"fmt"
	"os"
	"syscall"
)

// Bytes is how much is left free.
const Bytes = 256 << 20

// File is one whose writes fail with ENOSPC a little early.
type File struct{ file *os.File }

// Guard wraps a file, which the caller still closes.
func Guard(file *os.File) File { return File{file} }

// Expect refuses at once what could not be written.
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

// WriteAt implements io.WriterAt.
func (f File) WriteAt(data []byte, offset int64) (int, error) {
	if err := f.Expect(int64(len(data))); err != nil {
		return 0, err
	}
	return f.file.WriteAt(data, offset)
}
