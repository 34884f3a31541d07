package container

import (
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"cubby/internal/storage/blockdev"
)

// imageTTL is how long an image stays mounted after its last start. Running
// containers keep it longer, and a removed image file uses space until then.
const imageTTL = 5 * time.Minute

// imageDevices gives the containers of one image one loop device, so that they share its page cache.
type imageDevices struct {
	mu     sync.Mutex
	byFile map[fileVersion]*imageDevice
}

// fileVersion distinguishes the states of an image that a template build grows in place.
type fileVersion struct {
	device, inode uint64
	size          int64
	modified      unix.Timespec
}

type imageDevice struct {
	path string
	// mount keeps the device and its page cache alive while no container uses them.
	mount  *os.File
	expiry *time.Timer
}

// open returns the image's loop device, which exists at least until the caller closes it.
func (d *imageDevices) open(image string) (*os.File, error) {
	var stat unix.Stat_t
	if err := unix.Stat(image, &stat); err != nil {
		return nil, &os.PathError{Op: "stat", Path: image, Err: err}
	}
	version := fileVersion{stat.Dev, stat.Ino, stat.Size, stat.Mtim}
	d.mu.Lock()
	defer d.mu.Unlock()
	if known := d.byFile[version]; known != nil {
		known.expiry.Reset(imageTTL)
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
	d.byFile[version] = &imageDevice{device.Name(), mount, time.AfterFunc(imageTTL, func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.removeLocked(version)
	})}
	return device, nil
}

func (d *imageDevices) removeLocked(version fileVersion) {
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
		d.removeLocked(version)
	}
}
