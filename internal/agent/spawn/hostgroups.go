package spawn

import (
	"fmt"
	"runtime"

	"golang.org/x/sys/unix"
)

// forkThread is an OS thread that stays in one of the host's cgroups, so that its children start there. A container's
// seccomp filter allows no other way to enter a cgroup.
type forkThread chan func()

// UseHostGroups makes commands start in cgroups that the host has created and limited. It takes the file descriptors
// that agentapi.InContainer describes.
func (s *Spawner) UseHostGroups(commands, reserve, count int) error {
	l := &s.limit
	l.commands, l.reserve, l.count, l.forkThreads = commands, reserve, count, map[int]forkThread{}
	for _, group := range []int{commands, reserve} {
		thread, entered := make(forkThread), make(chan error)
		go thread.serve(group, entered)
		if err := <-entered; err != nil {
			return fmt.Errorf("enter the cgroup for commands: %w", err)
		}
		l.forkThreads[group] = thread
	}
	return nil
}

// Go never creates a thread from a locked thread, so the process limit cannot stop the agent itself.
func (f forkThread) serve(group int, entered chan<- error) {
	runtime.LockOSThread()
	_, err := unix.Write(group, []byte("0"))
	entered <- err
	for start := range f {
		start()
	}
}

func (f forkThread) run(start func()) {
	done := make(chan struct{})
	f <- func() { start(); close(done) }
	<-done
}
