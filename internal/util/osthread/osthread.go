// Package osthread lends threads to work that changes their namespaces or cgroups.
package osthread

import (
	"os"
	"runtime"
	"syscall"
)

// RunDisposable runs work on a thread that ends with it.
func RunDisposable(work func() error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		if syscall.Gettid() == os.Getpid() {
			// The main thread cannot exit, and represents the whole process in /proc and in memory accounting. While
			// this goroutine holds it, the next must get another thread.
			defer runtime.UnlockOSThread()
			result <- RunDisposable(work)
			return
		}
		result <- work()
	}()
	return <-result
}
