// Package datadir names the parts of a server's data directory, and locks it.
package datadir

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Names in the data directory.
const (
	LockFile = "lock"
	Images   = "images"
	Blobs    = "blobs"
	Volumes  = "volumes"
	Machines = "machines"
)

// How Lock takes a lock that another process holds.
const (
	RefuseIfHeld = unix.F_SETLK
	WaitIfHeld   = unix.F_SETLKW
)

// Lock creates the directory if needed, and returns its real path. The lock ends when the file is closed or the
// process exits.
func Lock(dir string, ifHeld int) (path string, lock *os.File, err error) {
	if os.Geteuid() != 0 {
		return "", nil, errors.New("the server needs root, to make namespaces and cgroups: run it with sudo")
	}
	// Other users may look for the server's address in it, and nothing else.
	if err := os.MkdirAll(dir, 0o711); err != nil {
		return "", nil, err
	}
	if path, err = filepath.Abs(dir); err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if err == nil {
		lock, err = os.OpenFile(filepath.Join(path, LockFile), os.O_CREATE|os.O_RDWR, 0o600)
	}
	if err != nil {
		return "", nil, err
	}
	// A record lock, unlike flock, is not shared with a child between its fork and its exec.
	if err := unix.FcntlFlock(lock.Fd(), ifHeld, &unix.Flock_t{Type: unix.F_WRLCK}); err != nil {
		lock.Close()
		if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EACCES) {
			err = fmt.Errorf("another Cubby server is using the data directory %s: "+
				"stop it, or choose another with --data-dir", dir)
		}
		return "", nil, err
	}
	return path, lock, nil
}
