package hostenv

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// Besides its link, a machine's folder may have mounts on SharedDir and on the folders in PointsDir.
const (
	SharedDir = "shared"
	PointsDir = "points"
)

// Stage is where UnshareMounts puts an empty tmpfs. Every host has it, and any user can reach it.
const Stage = "/dev/shm"

// shareMounts makes what is mounted beneath dir reach machines that already run.
func shareMounts(dir string) error {
	mounted, err := mountinfo.Mounted(dir)
	if err == nil && !mounted {
		// A private mount first, or every later one would also go to dir's peers.
		if err = unix.Mount(dir, dir, "", unix.MS_BIND, ""); err == nil {
			err = unix.Mount("", dir, "", unix.MS_PRIVATE, "")
		}
	}
	if err == nil {
		err = unix.Mount("", dir, "", unix.MS_SHARED, "")
	}
	if err != nil {
		return fmt.Errorf("cannot mount %s (run as root, with CAP_SYS_ADMIN): %w", dir, err)
	}
	return nil
}

// UnshareMounts moves the calling thread, which must not be reused, to a new mount namespace. The host never sees
// its mounts, and they go with the last process that the thread starts, so a crash leaves nothing to clean up.
func UnshareMounts() error {
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return os.NewSyscallError("unshare", err)
	}
	unix.Umask(0o022)
	if err := Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	return Mount("tmpfs", Stage, "tmpfs", unix.MS_NOSUID, "mode=755")
}

// Mount makes the folder at target if need be, and mounts on it.
func Mount(source, target, kind string, flags uintptr, options string) error {
	err := os.MkdirAll(target, 0o755)
	if err == nil {
		err = unix.Mount(source, target, kind, flags, options)
	}
	if err != nil {
		return fmt.Errorf("mounting %s on %s: %w", source, target, err)
	}
	return nil
}

// BindReadOnly bind-mounts a file or folder on target, which must exist.
func BindReadOnly(source, target string) error {
	err := unix.Mount(source, target, "", unix.MS_BIND|unix.MS_REC, "")
	if err == nil {
		attributes := &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY | unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV}
		err = unix.MountSetattr(unix.AT_FDCWD, target, unix.AT_RECURSIVE, attributes)
	}
	if err != nil {
		return fmt.Errorf("mounting %s on %s: %w", source, target, err)
	}
	return nil
}

// ShareNames lists the folders in PointsDir.
func (e *Env) ShareNames() (names []string) {
	// The folder is missing if the machine has no use for it, or never got that far.
	entries, _ := os.ReadDir(e.Path(PointsDir))
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

// clearShared removes mount points one by one, never what is mounted on them.
// After an error the machine's folder must be left alone.
func (e *Env) clearShared() (err error) {
	var points []string
	for _, name := range e.ShareNames() {
		points = append(points, filepath.Join(e.Dir, PointsDir, name))
	}
	for _, point := range append(points, e.Path(SharedDir)) {
		// If it was mounted and still is, removing it fails.
		_ = unix.Unmount(point, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
		if failed := os.Remove(point); !errors.Is(failed, fs.ErrNotExist) {
			err = errors.Join(err, failed)
		}
	}
	return err
}
