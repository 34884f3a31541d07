package disk

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// FIFREEZE and FITHAW, of linux/fs.h.
const (
	fifreeze = 0xc0045877
	fithaw   = 0xc0045878
)

// ReadFrozen calls read with the image. A mounted disk is frozen meanwhile, so its writers wait.
func (d Disk) ReadFrozen(read func(image *os.File) error) (err error) {
	image, err := os.Open(d.Image())
	if err != nil {
		return err
	}
	defer image.Close()
	if d.IsMounted() {
		if err := d.control(fifreeze); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, d.control(fithaw)) }()
	}
	return read(image)
}

// Thaw frees the writers of a mounted disk that a crash left frozen.
func (d Disk) Thaw() { _ = d.control(fithaw) }

func (d Disk) control(request uint) error {
	return d.callOnRoot("ioctl", func(fd int) error { return unix.IoctlSetInt(fd, request, 0) })
}
