package blockdev

import (
	"errors"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"
)

// spareBytes of the host's disk are never reserved, so that the server can still keep records.
const spareBytes = 64 << 20

// reserving keeps two images from counting on the same free space.
var reserving sync.Mutex

// Reserve preallocates an image's whole size on the host. To ext4, a write that the host had no space for would
// look like failing hardware. If the host's file system cannot preallocate, the error is errors.ErrUnsupported.
func Reserve(path string) error {
	reserving.Lock()
	defer reserving.Unlock()
	image, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer image.Close()
	fd := int(image.Fd())
	var file unix.Stat_t
	var host unix.Statfs_t
	if err := errors.Join(unix.Fstat(fd, &file), unix.Fstatfs(fd, &host)); err != nil {
		return err
	}
	missing := file.Size - file.Blocks*512
	if missing <= 0 {
		return nil
	}
	// An allocation that fails keeps what it got, and so would fill the host.
	if missing+spareBytes > int64(host.Bavail)*host.Bsize {
		return unix.ENOSPC
	}
	return allocate(image, Extent{0, file.Size})
}

func allocate(image *os.File, part Extent) error {
	for {
		// On tmpfs any signal ends the call, and Go's scheduler sends them.
		if err := unix.Fallocate(int(image.Fd()), 0, part.Offset, part.Length); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

const zfsSuperMagic = 0x2fc12fc1

// CopyOnWriteTypes lists the types of file system that need new space each time that a block is overwritten.
var CopyOnWriteTypes = []int64{unix.BTRFS_SUPER_MAGIC, unix.BCACHEFS_SUPER_MAGIC, zfsSuperMagic}

// CopiesOnWrite reports whether a file system has such a type. It may accept a reservation, which then guarantees nothing.
func CopiesOnWrite(host *unix.Statfs_t) bool { return slices.Contains(CopyOnWriteTypes, host.Type) }
