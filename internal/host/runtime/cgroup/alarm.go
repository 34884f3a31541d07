package cgroup

import (
	"context"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// AwaitMemory blocks, without polling, until the group uses about threshold
// bytes. Page cache counts, so the caller must then measure what it cares about.
func (g Group) AwaitMemory(ctx context.Context, threshold int64) error {
	if g.Unified {
		return g.awaitHigh(ctx, threshold)
	}
	usage, err := os.Open(g.path("memory", "memory.usage_in_bytes"))
	if err != nil {
		return err
	}
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return errors.Join(err, usage.Close())
	}
	alarm := os.NewFile(uintptr(fd), "memory threshold")
	defer alarm.Close()
	err = g.write("memory", "cgroup.event_control", fmt.Sprint(fd, usage.Fd(), threshold))
	if err := errors.Join(err, usage.Close()); err != nil {
		return err
	}
	return g.awaitAlarm(ctx, alarm, threshold)
}

// awaitHigh sets memory.high, which also makes the kernel throttle the group at the
// threshold. It lifts the limit afterwards, or freeing memory would be throttled too.
func (g Group) awaitHigh(ctx context.Context, threshold int64) error {
	// A changed control file is ready with EPOLLPRI, which Go's poller does not
	// wait for. An epoll of our own turns that into readiness to read; inotify
	// would too, but a user has only 128 of those.
	events, err := unix.Open(g.path("memory", "memory.events"), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(events)
	defer func() { _ = g.write("memory", "memory.high", "max") }()
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return err
	}
	_, err = unix.Read(events, make([]byte, 512))
	err = errors.Join(err, unix.SetNonblock(fd, true),
		unix.EpollCtl(fd, unix.EPOLL_CTL_ADD, events, &unix.EpollEvent{Events: unix.EPOLLPRI}),
		g.write("memory", "memory.high", threshold))
	alarm := os.NewFile(uintptr(fd), "memory events")
	defer alarm.Close()
	if err != nil {
		return err
	}
	return g.awaitAlarm(ctx, alarm, threshold)
}

func (g Group) awaitAlarm(ctx context.Context, alarm *os.File, threshold int64) error {
	// The alarm fires only when usage crosses the threshold, which may have happened before it was armed.
	if used, err := g.charged(); err != nil || used >= threshold {
		return err
	}
	defer context.AfterFunc(ctx, func() { alarm.Close() })()
	return errors.Join(awaitReadable(alarm), ctx.Err())
}

// awaitReadable parks the goroutine, not a thread, until file is readable or closed.
func awaitReadable(file *os.File) error {
	raw, err := file.SyscallConn()
	if err != nil {
		return err
	}
	return raw.Read(func(fd uintptr) bool {
		ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		return ready > 0
	})
}
