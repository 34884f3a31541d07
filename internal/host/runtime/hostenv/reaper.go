package hostenv

import (
	"os"
	"os/signal"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"cubby/internal/host/runtime/cgroup"
)

const (
	// reapDelay is how long a child's exit status is left for its waiter, which wait(-1) would rob. So code
	// that needs a status must wait from the child's start, as exec.Cmd.Run does.
	reapDelay = 10 * time.Second
	// scanDelay lets waiters reap their children first, so that /proc is seldom scanned.
	scanDelay = 100 * time.Millisecond
)

// becomeSubreaper makes the server the parent of what its children leave running, such as a container whose runc
// has exited. It also starts to reap the children that exit unwatched, as those of an abandoned start do.
var becomeSubreaper = sync.OnceValue(func() error {
	exits := make(chan os.Signal, 1)
	signal.Notify(exits, unix.SIGCHLD)
	go func() {
		for range exits {
			time.Sleep(scanDelay)
			zombies := openZombies()
			time.Sleep(reapDelay)
			for _, zombie := range zombies {
				zombie.Reap()
				zombie.Close()
			}
		}
	}()
	return unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
})

// openZombies returns pidfds, since a waiter may reap one of these children and so free its PID.
func openZombies() (zombies []*cgroup.Process) {
	if !hasExited(unix.P_ALL, 0) {
		return nil
	}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil && hasExited(unix.P_PID, pid) {
			if zombie, err := cgroup.OpenProcess(pid); err == nil {
				zombies = append(zombies, zombie)
			}
		}
	}
	return zombies
}

// hasExited looks for a child's exit status, and leaves it in place.
func hasExited(idType, id int) bool {
	var info unix.Siginfo
	return unix.Waitid(idType, id, &info, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil) == nil && info.Signo != 0
}
