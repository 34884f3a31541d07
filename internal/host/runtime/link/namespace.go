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

// saveNamespace locks the goroutine to its thread. The idempotent restore
// moves the thread back to its current network namespace, and unlocks it.
func saveNamespace() (restore func(), err error) {
	runtime.LockOSThread()
	original, err := os.Open(threadNamespace)
	if err != nil {
		runtime.UnlockOSThread()
		return nil, err
	}
	return sync.OnceFunc(func() {
		defer original.Close()
		if err := enter(original); err != nil {
			// Continuing would run other goroutines inside a sandbox's network.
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
	var setnsErr error
	err = raw.Control(func(fd uintptr) { setnsErr = unix.Setns(int(fd), unix.CLONE_NEWNET) })
	return errors.Join(err, setnsErr)
}

// enterNew moves the thread to an empty namespace and returns a handle to it.
func enterNew() (*os.File, error) {
	if err := unix.Unshare(unix.CLONE_NEWNET); err != nil {
		return nil, fmt.Errorf("making a network namespace: %w", err)
	}
	return os.Open(threadNamespace)
}
