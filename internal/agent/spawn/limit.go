package spawn

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"cubby/internal/proto/agentapi"
)

const (
	commandsGroup = "commands"
	// reserveGroup holds the commands that start while commandsGroup is full.
	reserveGroup = "reserve"
	// headroom is the fewest free pids with which a shell is useful.
	headroom = 16
)

// processLimit limits commands with the pids controller of the sandbox's own kernel, which unlike RLIMIT_NPROC also
// applies to root. Each command is cloned straight into a cgroup; the agent stays outside, since Go aborts if it
// cannot create a thread.
//
// It needs cgroup v2. In v1, gVisor checks each fork against just one of the task's hierarchies, picked at random, so
// a loop that retries gets through.
type processLimit struct {
	dir string

	mu    sync.Mutex
	limit uint32
	// File descriptors of the two cgroups and of commandsGroup's pids.current. They stay open once a limit has been
	// set.
	commands, reserve, count int
	ready                    bool
	// forkThreads is set if the cgroups are the host's. It is keyed by their file descriptors.
	forkThreads map[int]forkThread
}

func (l *processLimit) set(limit uint32) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if limit == l.limit || l.forkThreads != nil {
		l.limit = limit
		return nil
	}
	if !l.ready {
		if err := l.setUpLocked(); err != nil {
			return fmt.Errorf("this sandbox's kernel cannot limit processes: %w", err)
		}
		l.ready = true
	}
	value := "max"
	if limit > 0 {
		value = strconv.FormatUint(uint64(limit), 10)
	}
	if err := l.write(commandsGroup, "pids.max", value); err != nil {
		return fmt.Errorf("limit processes to %d: %w", limit, err)
	}
	l.limit = limit
	return nil
}

func (l *processLimit) setUpLocked() (err error) {
	if err := os.MkdirAll(l.dir, 0o700); err != nil {
		return err
	}
	// A VM has mounted it at boot.
	if unix.Access(filepath.Join(l.dir, "cgroup.procs"), unix.F_OK) != nil {
		if err := unix.Mount("cgroup2", l.dir, "cgroup2", 0, ""); err != nil {
			return fmt.Errorf("mount cgroup v2: %w", err)
		}
	}
	if err := l.write(".", "cgroup.subtree_control", "+pids"); err != nil {
		return err
	}
	for group, fd := range map[string]*int{commandsGroup: &l.commands, reserveGroup: &l.reserve} {
		if err := os.MkdirAll(filepath.Join(l.dir, group), 0o755); err != nil {
			return err
		}
		if *fd, err = l.open(group); err != nil {
			return err
		}
	}
	if l.count, err = l.open(commandsGroup + "/pids.current"); err != nil {
		return err
	}
	return l.write(reserveGroup, "pids.max", strconv.Itoa(agentapi.ReserveProcesses))
}

// forkExec starts a process that falls under the limit.
func (l *processLimit) forkExec(program string, argv []string, attributes *syscall.ProcAttr) (pid int, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.limit == 0 {
		return syscall.ForkExec(program, argv, attributes)
	}
	groups := []int{l.commands, l.reserve}
	if l.nearlyFullLocked() {
		groups = []int{l.reserve, l.commands}
	}
	for _, group := range groups {
		start := func() { pid, err = syscall.ForkExec(program, argv, attributes) }
		if thread := l.forkThreads[group]; thread != nil {
			thread.run(start)
		} else {
			attributes.Sys.UseCgroupFD, attributes.Sys.CgroupFD = true, group
			start()
		}
		if !errors.Is(err, unix.EAGAIN) {
			break
		}
	}
	return pid, err
}

// nearlyFullLocked reports whether fewer than headroom pids are free. A fork loop that exits frees one pid, with which a
// shell would start and then be unable to run anything.
func (l *processLimit) nearlyFullLocked() bool {
	var text [16]byte
	n, err := unix.Pread(l.count, text[:], 0)
	if err != nil || n == 0 {
		return false
	}
	count, err := strconv.ParseUint(string(text[:n-1]), 10, 32)
	return err == nil && count > 0 && count+headroom > uint64(l.limit)
}

func (l *processLimit) open(name string) (int, error) {
	fd, err := unix.Open(filepath.Join(l.dir, name), unix.O_RDONLY|unix.O_CLOEXEC, 0)
	return fd, os.NewSyscallError("open "+name, err)
}

func (l *processLimit) write(group, name, value string) error {
	file, err := os.OpenFile(filepath.Join(l.dir, group, name), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteString(value)
	return errors.Join(err, file.Close())
}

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
