package berth

import (
	"errors"

	"cubby/internal/blockdev"
)

// ReserveDisk does what runtime.Spec's ReserveDisk asks, for a disk in a sparse file.
func ReserveDisk(path string) error {
	err := blockdev.Reserve(path)
	if errors.Is(err, errors.ErrUnsupported) {
		return errors.New("the data directory's file system cannot reserve room: move it to ext4 or XFS, or leave out --reserve-disks")
	}
	return err
}
