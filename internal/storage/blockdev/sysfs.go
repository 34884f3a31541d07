package blockdev

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"

	"cubby/internal/util/osthread"
)

// ownSysfs is a detached mount that is writable even where /sys is not, as in a pod. All
// mounts from one network namespace share a superblock, which may be read-only, so it comes from a new one.
var ownSysfs = sync.OnceValues(func() (mount *os.File, err error) {
	err = osthread.RunDisposable(func() (err error) {
		if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
			return os.NewSyscallError("unshare", err)
		}
		mount, err = MountDetached("sysfs", "sysfs")
		return err
	})
	return mount, err
})

// CheckThin returns an error if the host cannot mount the sysfs that OpenThin needs.
func CheckThin() error {
	if _, err := ownSysfs(); err != nil {
		return fmt.Errorf("cannot mount sysfs (%w): run as root; a container must be privileged", err)
	}
	return nil
}

// openAttribute opens one of ext4's settings or counters.
func (d *Thin) openAttribute(name string, flag int) (*os.File, error) {
	mount, err := ownSysfs()
	if err != nil {
		return nil, err
	}
	return os.OpenFile(fmt.Sprintf("/proc/self/fd/%d/fs/ext4/%s/%s", mount.Fd(), filepath.Base(d.Device.Name()), name), flag, 0)
}

// count returns 0 for a counter that cannot be read.
func (d *Thin) count(name string) (count int64) {
	if file, err := d.openAttribute(name, os.O_RDONLY); err == nil {
		defer file.Close()
		_, _ = fmt.Fscan(file, &count)
	}
	return count
}

func (d *Thin) set(name string, value any) error {
	file, err := d.openAttribute(name, os.O_WRONLY)
	if err != nil {
		return err
	}
	_, err = fmt.Fprint(file, value)
	return errors.Join(err, file.Close())
}
