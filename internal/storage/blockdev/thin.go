package blockdev

import (
	"errors"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// Thin is a mounted ext4 in a sparse image. It writes back long after a program was told
// that its write succeeded, so Grow must have reserved the space on the host by then.
type Thin struct {
	// Device is the loop device.
	Device *os.File

	image, root *os.File
	*groupTable
	// reserved has flags for each group. reservedFile keeps them for the next process,
	// since not every file system can say which parts of an image are allocated.
	reserved     []byte
	reservedFile *os.File
	// cannotReserve means that the host cannot preallocate, so only its free space counts.
	cannotReserve bool
	last          atomic.Pointer[measurement]
}

// allocatorSettings keep ext4 to the groups that have space. Its allocator passes over every
// group that it has not loaded, for as long as a loaded one will do, and Grow loads those that it reserves.
var allocatorSettings = [][2]string{
	{"mb_prefetch", "0"},
	// All files are packed into runs of 256 KB. Large ones would move on through the disk, and never reuse a block.
	{"mb_stream_req", "2147483647"},
	{"mb_group_prealloc", "64"},
	// The lowest free inode is always the next.
	{"inode_goal", "1"},
}

// OpenThin mounts an image, or joins its existing mount.
func OpenThin(path string) (*Thin, error) {
	d := new(Thin)
	if err := d.open(path); err != nil {
		d.Close()
		return nil, err
	}
	return d, nil
}

func (d *Thin) open(path string) (err error) {
	if d.image, err = os.OpenFile(path, os.O_RDWR, 0); err != nil {
		return err
	}
	if d.Device, err = Attach(path); err != nil {
		return err
	}
	// No scratch disk outlives its host, so an fsync need only reach the image.
	mount, err := MountDetached(d.Device.Name(), "ext4", "noinit_itable", "nobarrier", "no_prefetch_block_bitmaps",
		"mb_optimize_scan=0")
	if err != nil {
		return err
	}
	defer mount.Close()
	if d.root, err = openFolder(mount, "."); err != nil {
		return err
	}
	for _, setting := range allocatorSettings {
		if err := d.set(setting[0], setting[1]); err != nil {
			return err
		}
	}
	// Reading ahead would only take time.
	_ = unix.Fadvise(int(d.Device.Fd()), 0, 0, unix.FADV_RANDOM)
	if d.groupTable, err = readGroups(d.Device); err != nil {
		return err
	}
	d.reserved = make([]byte, len(d.groups))
	// A full host may have no space for the file. Whatever is not in it is reserved again.
	d.reservedFile, _ = os.OpenFile(path+".reserved", os.O_RDWR|os.O_CREATE, 0o600)
	return nil
}

// readReserved adds what another process has reserved.
func (d *Thin) readReserved() {
	stored := make([]byte, len(d.reserved))
	_, _ = d.reservedFile.ReadAt(stored, 0) // See open.
	for i, flags := range stored {
		d.reserved[i] |= flags
	}
}

// Close unmounts the disk, unless it has another mount. It is idempotent.
func (d *Thin) Close() {
	for _, file := range []*os.File{d.root, d.Device, d.image, d.reservedFile} {
		file.Close()
	}
}

// OpenFolder opens a folder at the top of the disk.
func (d *Thin) OpenFolder(name string) (*os.File, error) { return openFolder(d.root, name) }

// openFolder is safe against a concurrent Close of parent.
func openFolder(parent *os.File, name string) (*os.File, error) {
	raw, err := parent.SyscallConn()
	if err != nil {
		return nil, err
	}
	var fd int
	closed := raw.Control(func(at uintptr) {
		fd, err = unix.Openat(int(at), name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	})
	if err := errors.Join(closed, err); err != nil {
		return nil, &os.PathError{Op: "open", Path: name, Err: err}
	}
	return os.NewFile(uintptr(fd), name), nil
}

// Sync writes back all that is cached.
func (d *Thin) Sync() error {
	root, err := d.OpenFolder(".")
	if err != nil {
		return err
	}
	defer root.Close()
	return os.NewSyscallError("syncfs", unix.Syncfs(int(root.Fd())))
}

// HasLostWrites uses ext4's counters: a failed write of data is a warning, and one of metadata an error.
func (d *Thin) HasLostWrites() bool {
	return d.count("warning_count")+d.count("errors_count") > 0
}
