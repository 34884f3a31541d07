package link

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"

	"golang.org/x/sys/unix"
)

const threadNamespace = "/proc/thread-self/ns/net"

// awayFromHome runs work, which may move its thread to another network
// namespace, and then moves the thread back.
func awayFromHome(work func() error) error {
	goHome, err := leaveHome()
	if err != nil {
		return err
	}
	defer goHome()
	return work()
}

// leaveHome ties the goroutine to its thread until it calls goHome, which it may do twice.
func leaveHome() (goHome func(), err error) {
	runtime.LockOSThread()
	home, err := os.Open(threadNamespace)
	if err != nil {
		runtime.UnlockOSThread()
		return nil, err
	}
	return sync.OnceFunc(func() {
		defer home.Close()
		if err := enter(home); err != nil {
			// Going on would serve other work from inside a sandbox's network.
			panic(fmt.Sprintf("cannot return to the host's network namespace: %v", err))
		}
		runtime.UnlockOSThread()
	}), nil
}

func enter(namespace *os.File) error {
	raw, err := namespace.SyscallConn()
	if err != nil {
		return err
	}
	var refused error
	err = raw.Control(func(fd uintptr) { refused = unix.Setns(int(fd), unix.CLONE_NEWNET) })
	return errors.Join(err, refused)
}

// enterNew moves the thread to an empty namespace and returns a handle to it.
func enterNew() (*os.File, error) {
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		return nil, fmt.Errorf("making a network namespace: %w", err)
	}
	return os.Open(threadNamespace)
}
