package berth

import (
	"errors"

	"cubby/internal/blockdev"
	"cubby/internal/runtime"
)

// ReserveDisk does what the spec asks of it, for a disk in a sparse file.
func (b *Berth) ReserveDisk(path string, spec runtime.Spec) error {
	if !b.Reserved {
		return nil
	}
	err := blockdev.Reserve(path)
	if errors.Is(err, errors.ErrUnsupported) {
		return errors.New("the data directory's file system cannot reserve room: move it to ext4 or XFS, or leave out --reserve-disks")
	}
	if err == nil {
		spec.OnReserved()
	}
	return err
}

// HasReservedDisk implements runtime.Machine.
func (b *Berth) HasReservedDisk() bool { return b.Reserved }
