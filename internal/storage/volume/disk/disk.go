// Package disk is a file system of a fixed size in one sparse file: ext4 on a
// loop device. Only the host's kernel reads its blocks; guests see its files.
package disk

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"cubby/internal/storage/blockdev"
)

// Disk is the path of a folder that holds the image and its mount point.
type Disk string

func (d Disk) Image() string { return filepath.Join(string(d), "disk.ext4") }

// Root is where the disk's files are while it is mounted.
func (d Disk) Root() string { return filepath.Join(string(d), "root") }

// Check returns an error if the host cannot format or attach disks.
func Check() error { return errors.Join(blockdev.CheckFormatter(), blockdev.CheckLoops()) }

// Make writes an empty disk into its folder, which must not exist.
func (d Disk) Make(ctx context.Context, sizeMB int) error {
	if err := os.MkdirAll(d.Root(), 0o700); err != nil {
		return err
	}
	return blockdev.Format(ctx, d.Image(), sizeMB)
}

// IsMounted reports whether the disk is mounted, by this process or an earlier one.
func (d Disk) IsMounted() bool {
	mounted, _ := mountinfo.Mounted(d.Root())
	return mounted
}

// Mount mounts the disk at Root. Call Reserve before anything writes to it.
func (d Disk) Mount() error {
	device, err := blockdev.Attach(d.Image())
	if err != nil {
		return err
	}
	defer device.Close()
	// With noexec, gVisor could not map a guest's programs. Clearing inode tables
	// would punch holes in the reserved room, and noatime keeps reads from needing any.
	err = unix.Mount(device.Name(), d.Root(), "ext4", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOATIME,
		"noinit_itable,errors=remount-ro")
	return os.NewSyscallError("mount", err)
}

// Sync returns once all writes to the mounted disk have reached the host's disk.
func (d Disk) Sync() error { return d.callOnRoot("syncfs", unix.Syncfs) }

// callOnRoot makes a system call on the mounted file system.
func (d Disk) callOnRoot(name string, call func(fd int) error) error {
	root, err := os.Open(d.Root())
	if err != nil {
		return err
	}
	defer root.Close()
	return os.NewSyscallError(name, call(int(root.Fd())))
}

// Unmount unmounts the disk, and returns its unused space to the host.
func (d Disk) Unmount() error {
	syncErr := d.Sync()
	_ = d.trim() // After a failure, the space stays allocated until the next unmount.
	if err := d.detach(); err != nil {
		return err
	}
	return errors.Join(syncErr, d.dropUnwritten())
}

// detach does not wait for open files. The loop device goes with the last of them.
func (d Disk) detach() error {
	return os.NewSyscallError("umount", unix.Unmount(d.Root(), unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW))
}

// Remove deletes the disk, mounted or not.
func (d Disk) Remove() error {
	if d.IsMounted() {
		if err := d.detach(); err != nil {
			return err
		}
	}
	return os.RemoveAll(string(d))
}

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
