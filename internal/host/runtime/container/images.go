package container

import (
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"cubby/internal/storage/blockdev"
)

// imageLife is how long an image stays mounted after its last start. Its
// containers keep it for longer, and a file that was removed takes room until then.
const imageLife = 5 * time.Minute

// imageDevices gives the containers of one image one loop device, so that they share its page cache.
type imageDevices struct {
	mu     sync.Mutex
	byFile map[fileVersion]*imageDevice
}

// fileVersion tells apart the states of an image that a build lets grow in place.
type fileVersion struct {
	device, inode uint64
	size          int64
	modified      unix.Timespec
}

type imageDevice struct {
	path string
	// mount keeps the device, and what is cached of it, while no container does.
	mount  *os.File
	expiry *time.Timer
}

// open gives the image's loop device, which lasts at least until the caller closes it.
func (d *imageDevices) open(image string) (*os.File, error) {
	var stat unix.Stat_t
	if err := unix.Stat(image, &stat); err != nil {
		return nil, &os.PathError{Op: "stat", Path: image, Err: err}
	}
	version := fileVersion{stat.Dev, stat.Ino, stat.Size, stat.Mtim}
	d.mu.Lock()
	defer d.mu.Unlock()
	if known := d.byFile[version]; known != nil {
		known.expiry.Reset(imageLife)
		return os.Open(known.path)
	}
	device, err := blockdev.AttachReadOnly(image)
	if err != nil {
		return nil, err
	}
	mount, err := blockdev.MountDetached(device.Name(), "erofs", "ro")
	if err != nil {
		device.Close()
		return nil, err
	}
	if d.byFile == nil {
		d.byFile = map[fileVersion]*imageDevice{}
	}
	d.byFile[version] = &imageDevice{device.Name(), mount, time.AfterFunc(imageLife, func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.forget(version)
	})}
	return device, nil
}

func (d *imageDevices) forget(version fileVersion) {
	if known := d.byFile[version]; known != nil {
		known.expiry.Stop()
		known.mount.Close()
		delete(d.byFile, version)
	}
}

func (d *imageDevices) closeAll() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for version := range d.byFile {
		d.forget(version)
	}
}
