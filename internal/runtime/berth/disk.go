package berth

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"cubby/internal/blockdev"
	"cubby/internal/runtime"
)

const zfsSuperMagic = 0x2fc12fc1

var errCannotReserve = errors.New("the data directory's file system cannot reserve room: move it to ext4 or XFS, or leave out --reserve-disks")

// ReserveDisk does what the spec asks of it, for a disk in a sparse file.
func (b *Berth) ReserveDisk(path string, spec runtime.Spec) error {
	if !b.Reserved {
		return nil
	}
	var host unix.Statfs_t
	if err := unix.Statfs(path, &host); err != nil {
		return os.NewSyscallError("statfs", err)
	}
	switch host.Type {
	case unix.BTRFS_SUPER_MAGIC, unix.BCACHEFS_SUPER_MAGIC, zfsSuperMagic:
		// These accept a reservation, but need new room each time that a block is overwritten.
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
func (b *Berth) HasReservedDisk() bool { return b.Reserved }
