package blockdev

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"cubby/internal/util/wait"
)

// A loop device keeps the open file that it was given, and with it that file's
// flock. So the lock on an image says whether any device has it, in any mount
// namespace. Two devices on one image would be two file systems destroying each other.

const (
	loopControl = "/dev/loop-control"
	// loopTimeout covers a device that the kernel is still taking down.
	loopTimeout  = 10 * time.Second
	loopInterval = 5 * time.Millisecond
)

var (
	errNoLoops = errors.New("the host has no " + loopControl + ": run `modprobe loop`; a container needs the host's /dev")
	errLocked  = errors.New("its image is locked by another program")
)

// Attach opens the loop device of an image, setting one up if it has
// none. The device is removed when it is neither open nor mounted.
func Attach(path string) (*os.File, error) {
	image, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer image.Close()
	return retryLoopDevice(errLocked, func() (*os.File, error) {
		if TryLock(image) {
			// Direct I/O keeps each block from being cached twice.
			return newLoop(image, unix.LO_FLAGS_DIRECT_IO)
		}
		if device := findLoop(image); device != nil {
			return device, nil
		}
		return nil, errLocked
	})
}

// AttachReadOnly creates a new loop device for an image that never changes.
func AttachReadOnly(path string) (*os.File, error) {
	image, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer image.Close()
	return newLoop(image, unix.LO_FLAGS_READ_ONLY)
}

// LoopNumber returns the device's number, which is unique on the host for as long as the device exists.
func LoopNumber(device *os.File) (int, error) {
	status, err := unix.IoctlLoopGetStatus64(int(device.Fd()))
	if err != nil {
		return 0, err
	}
	return int(status.Number), nil
}

// CheckLoops returns an error if the host cannot create loop devices.
func CheckLoops() error {
	if unix.Access(loopControl, unix.W_OK) != nil {
		return errNoLoops
	}
	return nil
}

// TryLock succeeds if no loop device has the image.
func TryLock(image *os.File) bool {
	return unix.Flock(int(image.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil
}

// newLoop retries, since another program may take a free device first.
func newLoop(image *os.File, flags uint32) (*os.File, error) {
	return retryLoopDevice(unix.EBUSY, func() (*os.File, error) { return takeFreeLoop(image, flags) })
}

// retryLoopDevice calls open for up to loopTimeout, while it fails with transient.
func retryLoopDevice(transient error, open func() (*os.File, error)) (device *os.File, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), loopTimeout)
	defer cancel()
	retryable := func(err error) bool { return errors.Is(err, transient) }
	err = wait.Retry(ctx, wait.Backoff{Min: loopInterval}, retryable, func() (err error) {
		device, err = open()
		return err
	})
	return device, err
}

func takeFreeLoop(image *os.File, flags uint32) (*os.File, error) {
	control, err := os.OpenFile(loopControl, os.O_RDWR, 0)
	if err != nil {
		return nil, errNoLoops
	}
	defer control.Close()
	number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
	if err != nil {
		return nil, fmt.Errorf("finding a free loop device: %w", err)
	}
	device, err := os.OpenFile(fmt.Sprint("/dev/loop", number), os.O_RDWR, 0)
	if err != nil {
		return nil, fmt.Errorf("%w (a container needs the host's /dev)", err)
	}
	config := unix.LoopConfig{
		Fd: uint32(image.Fd()), Size: BlockBytes, Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR | flags},
	}
	if err := unix.IoctlLoopConfigure(int(device.Fd()), &config); err != nil {
		device.Close()
		return nil, fmt.Errorf("setting up %s: %w", device.Name(), err)
	}
	return device, nil
}

// findLoop opens the device that has an image, if there is one.
func findLoop(image *os.File) *os.File {
	var want unix.Stat_t
	if unix.Fstat(int(image.Fd()), &want) != nil {
		return nil
	}
	// Only a device that is in use has the inner folder.
	inUse, _ := filepath.Glob("/sys/block/loop*/loop")
	for _, path := range inUse {
		device, err := os.Open("/dev/" + filepath.Base(filepath.Dir(path)))
		if err != nil {
			continue
		}
		has, err := unix.IoctlLoopGetStatus64(int(device.Fd()))
		if err == nil && has.Device == want.Dev && has.Inode == want.Ino {
			return device
		}
		device.Close()
	}
	return nil
}
