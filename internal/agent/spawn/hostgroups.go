package spawn

import (
	"fmt"
	"runtime"

	"golang.org/x/sys/unix"
)

// forker is a thread that stays in one of the host's cgroups, where its
// children are then born. A container's seccomp filter allows no other way in.
type forker chan func()

// UseHostGroups has commands start in cgroups that the host has made and
// limited. It takes the descriptors that agent.InContainer describes.
func (s *Spawner) UseHostGroups(commands, reserve, count int) error {
	l := &s.limit
	l.commands, l.reserve, l.count, l.forkers = commands, reserve, count, map[int]forker{}
	for _, group := range []int{commands, reserve} {
		thread, entered := make(forker), make(chan error)
		go thread.serve(group, entered)
		if err := <-entered; err != nil {
			return fmt.Errorf("enter the cgroup for commands: %w", err)
		}
		l.forkers[group] = thread
	}
	return nil
}

// Go makes no new thread from one that is locked, so the limit never stops the agent itself.
func (f forker) serve(group int, entered chan<- error) {
	runtime.LockOSThread()
	_, err := unix.Write(group, []byte("0"))
	entered <- err
	for start := range f {
		start()
	}
}

func (f forker) run(start func()) {
	done := make(chan struct{})
	f <- func() { start(); close(done) }
	<-done
}
