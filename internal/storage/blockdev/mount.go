package blockdev

import (
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// MountDetached mounts a device nowhere, for as long as the file is open. A device
// that is mounted already yields the same file system again, with the options that it has.
func MountDetached(device, kind string, options ...string) (*os.File, error) {
	config, err := unix.Fsopen(kind, unix.FSOPEN_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("fsopen "+kind, err)
	}
	defer unix.Close(config)
	err = unix.FsconfigSetString(config, "source", device)
	for _, option := range options {
		switch key, value, hasValue := strings.Cut(option, "="); {
		case err != nil:
		case hasValue:
			err = unix.FsconfigSetString(config, key, value)
		default:
			err = unix.FsconfigSetFlag(config, key)
		}
	}
	if err == nil {
		err = unix.FsconfigCreate(config)
	}
	var fd int
	if err == nil {
		fd, err = unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, unix.MOUNT_ATTR_NODEV|unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NOATIME)
	}
	if err != nil {
		return nil, os.NewSyscallError("mount "+kind, err)
	}
	return os.NewFile(uintptr(fd), device), nil
}
