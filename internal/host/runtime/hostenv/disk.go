package hostenv

import (
	"context"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"cubby/internal/host/runtime"
	"cubby/internal/storage/blockdev"
	"cubby/internal/util/wait"
)

var errCannotReserve = errors.New("the data directory's file system cannot reserve room: move it to ext4 or XFS, " +
	"or leave out --reserve-disks")

// ReserveDisk preallocates the sparse file at path, if the machine was started with Options.ReserveDisk.
func (e *Env) ReserveDisk(path string, options runtime.Options) error {
	if !e.Reserved {
		return nil
	}
	var host unix.Statfs_t
	if err := unix.Statfs(path, &host); err != nil {
		return os.NewSyscallError("statfs", err)
	}
	if blockdev.CopiesOnWrite(&host) {
		return errCannotReserve
	}
	err := blockdev.Reserve(path)
	if errors.Is(err, errors.ErrUnsupported) {
		return errCannotReserve
	}
	if err == nil {
		options.OnReserved()
	}
	return err
}

// UntilFull returns a context that ends with cause once isDiskFull, which it polls, reports true.
func UntilFull(ctx context.Context, isDiskFull func() bool, interval time.Duration, cause error) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		for wait.For(ctx, interval) == nil {
			if isDiskFull() {
				cancel(cause)
			}
		}
	}()
	return ctx, func() { cancel(nil) }
}
