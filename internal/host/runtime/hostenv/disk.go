package hostenv

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"cubby/internal/host/runtime"
	"cubby/internal/storage/blockdev"
)

var errCannotReserve = errors.New("the data directory's file system cannot reserve room: move it to ext4 or XFS, " +
	"or leave out --reserve-disks")

// ReserveDisk preallocates the sparse file at path, if the machine was started with Options.ReserveDisk.
func (e *Env) ReserveDisk(path string, options runtime.Options) error {
	if !e.Reserved {
		return nil
	}
	var host unix.Statfs_t
	if err := unix.Statfs(path, &host); err != nil {
		return os.NewSyscallError("statfs", err)
	}
	if blockdev.CopiesOnWrite(&host) {
		return errCannotReserve
	}
	err := blockdev.Reserve(path)
	if errors.Is(err, errors.ErrUnsupported) {
		return errCannotReserve
	}
	if err == nil {
		options.OnReserved()
	}
	return err
}
