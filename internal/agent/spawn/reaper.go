package spawn

import (
	"errors"
	"sync"

	"golang.org/x/sys/unix"
)

// children is global because wait4 is: a second reaper would take exit statuses from the first.
var children = reaper{waiting: map[int]func(unix.WaitStatus){}}

// reaper waits for every child, orphans included. It blocks in wait4 while there are children, and has no goroutine
// otherwise.
type reaper struct {
	// mu is held across a fork, so that a child is known before its exit is handled.
	mu      sync.Mutex
	waiting map[int]func(unix.WaitStatus)
	active  bool
	// forked is true if a child may have appeared since wait4 last found none.
	forked bool
}

// add calls fork, and later calls exited with the status of the new child.
func (r *reaper) add(fork func() (int, error), exited func(unix.WaitStatus)) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	pid, err := fork()
	if err != nil {
		return 0, err
	}
	r.waiting[pid] = exited
	r.forked = r.active
	if !r.active {
		r.active = true
		go r.run()
	}
	return pid, nil
}

func (r *reaper) run() {
	for {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, 0, nil)
		switch {
		case err == nil:
			if exited := r.claim(pid); exited != nil {
				exited(status)
			}
		case !errors.Is(err, unix.EINTR) && r.stopIfIdle():
			return
		}
	}
}

func (r *reaper) claim(pid int) func(unix.WaitStatus) {
	r.mu.Lock()
	defer r.mu.Unlock()
	exited := r.waiting[pid]
	delete(r.waiting, pid)
	return exited
}

// stopIfIdle reports whether the reaper's goroutine should return.
func (r *reaper) stopIfIdle() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.active, r.forked = r.forked, false
	return !r.active
}
