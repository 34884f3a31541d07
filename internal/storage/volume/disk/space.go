package disk

import (
	"errors"
	"math"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"cubby/internal/storage/blockdev"
)

const (
	// releaseTimeout is how long an unmount waits for its loop device to go.
	releaseTimeout = 250 * time.Millisecond
	// fitrim is _IOWR('X', 121, struct fstrim_range), from linux/fs.h.
	fitrim = 0xc0185879
)

// Reserve allocates the disk's whole size on the host until Unmount, if the host's file system supports that.
func (d Disk) Reserve() error {
	if err := blockdev.Reserve(d.Image()); !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return nil
}

// trim turns the mounted file system's free blocks into holes of the image.
func (d Disk) trim() error {
	return d.callOnRoot("fitrim", func(fd int) error {
		everything := struct{ start, length, shortest uint64 }{0, math.MaxUint64, 64 << 10}
		if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), fitrim, uintptr(unsafe.Pointer(&everything))); errno != 0 {
			return errno
		}
		return nil
	})
}

// dropUnwritten frees what was reserved and never written, which a trim leaves
// in the journal and the inode tables. It does nothing while a loop device has the image.
func (d Disk) dropUnwritten() error {
	image, err := os.OpenFile(d.Image(), os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer image.Close()
	for deadline := time.Now().Add(releaseTimeout); !blockdev.TryLock(image); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			return nil
		}
	}
	fd := int(image.Fd())
	size, err := unix.Seek(fd, 0, unix.SEEK_END)
	for data := int64(0); err == nil && data < size; {
		var hole int64
		if hole, err = unix.Seek(fd, data, unix.SEEK_HOLE); err != nil || hole == size {
			break
		}
		if data, err = unix.Seek(fd, hole, unix.SEEK_DATA); errors.Is(err, unix.ENXIO) {
			data, err = size, nil
		}
		if err == nil {
			err = unix.Fallocate(fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, hole, data-hole)
		}
	}
	if errors.Is(err, unix.EOPNOTSUPP) {
		return nil
	}
	return err
}
