package hostenv

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"cubby/internal/host/runtime"
	"cubby/internal/storage/blockdev"
)

var errCannotReserve = errors.New("the data directory's file system cannot reserve room: move it to ext4 or XFS, or leave out --reserve-disks")

// ReserveDisk does what the spec asks of it, for a disk in a sparse file.
func (b *Env) ReserveDisk(path string, spec runtime.Options) error {
	if !b.Reserved {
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
		spec.OnReserved()
	}
	return err
}

// HasReservedDisk implements runtime.Machine.
func (b *Env) HasReservedDisk() bool { return b.Reserved }

// ReadRecord fills in the record from Dir, for a process that has no yard.
func (b *Env) ReadRecord() error { return b.ReadJSON(recordFile, &b.Record) }
