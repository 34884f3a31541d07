package cgroup

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// destroyTimeout covers a process that is freeing many gigabytes.
const destroyTimeout = 30 * time.Second

// Process is a pidfd. Unlike a PID, it can never refer to another process.
type Process struct{ pidfd *os.File }

// OpenProcess opens the process with that id, provided that it is in the group.
func (g Group) OpenProcess(pid int) (*Process, error) {
	process, err := OpenProcess(pid)
	if err != nil {
		return nil, err
	}
	if members, _ := g.Processes(); !slices.Contains(members, pid) {
		process.Close()
		return nil, unix.ESRCH
	}
	return process, nil
}

// OpenProcess opens the process with that id, in whatever group.
func OpenProcess(pid int) (*Process, error) {
	fd, err := unix.PidfdOpen(pid, unix.PIDFD_NONBLOCK)
	if err != nil {
		return nil, err
	}
	return &Process{os.NewFile(uintptr(fd), "pidfd")}, nil
}

// Wait returns nil once the process has exited, and reaps it if it is a child of the server.
func (p *Process) Wait() error {
	if err := awaitReadable(p.pidfd); err != nil {
		return err
	}
	p.Reap()
	return nil
}

// Reap reaps the process if it is a child of the server and has exited.
func (p *Process) Reap() {
	p.control(func(fd int) { _ = unix.Waitid(unix.P_PIDFD, fd, new(unix.Siginfo), unix.WEXITED|unix.WNOHANG, nil) })
}

// Signal sends a signal, unless the process has exited.
func (p *Process) Signal(signal unix.Signal) {
	p.control(func(fd int) { _ = unix.PidfdSendSignal(fd, signal, nil, 0) })
}

// EnterMounts moves the calling thread to the process's mount namespace and root. The thread must not be reused.
func (p *Process) EnterMounts() error {
	err := unix.Unshare(unix.CLONE_FS)
	if err == nil {
		err = unix.ESRCH
		p.control(func(fd int) { err = unix.Setns(fd, unix.CLONE_NEWNS) })
	}
	return os.NewSyscallError("setns", err)
}

// Close releases the handle and interrupts Wait.
func (p *Process) Close() { p.pidfd.Close() }

func (p *Process) control(use func(fd int)) {
	if raw, err := p.pidfd.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { use(int(fd)) })
	}
}

// Kill returns once every process of the group has a SIGKILL pending, and so can neither run nor fork.
// It does not wait for them to exit.
func (g Group) Kill() error {
	killed := map[int]bool{}
	for {
		listed, err := g.OpenProcesses()
		before := len(killed)
		for pid, process := range listed {
			process.Signal(unix.SIGKILL)
			process.Close()
			killed[pid] = true
		}
		if err != nil || len(killed) == before {
			return err
		}
	}
}

// Destroy kills and reaps everything in the group, and removes it.
func (g Group) Destroy() error {
	deadline := time.Now().Add(destroyTimeout)
	for {
		if err := g.killAll(deadline); err != nil {
			return fmt.Errorf("emptying a cgroup: %w", err)
		}
		if err := errors.Join(g.removeThreadGroups(), g.Remove()); !errors.Is(err, unix.EBUSY) || time.Now().After(deadline) {
			return err
		}
		time.Sleep(time.Millisecond)
	}
}

// DestroyTree is Destroy for a group that may hold groups.
func (g Group) DestroyTree() (err error) {
	entries, _ := os.ReadDir(g.Dirs["pids"])
	for _, entry := range entries {
		if entry.IsDir() && !slices.Contains(threadGroups, entry.Name()) {
			err = errors.Join(err, g.Child(entry.Name()).DestroyTree())
		}
	}
	return errors.Join(err, g.Destroy())
}

// OpenProcesses opens every process of the group, by PID. The caller closes them.
func (g Group) OpenProcesses() (map[int]*Process, error) {
	listed, err := g.Processes()
	if err != nil {
		return nil, err
	}
	opened := map[int]*Process{}
	for _, pid := range listed {
		if process, err := OpenProcess(pid); err == nil {
			opened[pid] = process
		}
	}
	// A PID that is listed both before and after opening was not reused in between.
	listed, err = g.Processes()
	slices.Sort(listed)
	for pid, process := range opened {
		if _, found := slices.BinarySearch(listed, pid); !found || pid == os.Getpid() {
			process.Close()
			delete(opened, pid)
		}
	}
	return opened, err
}

func (g Group) killAll(deadline time.Time) error {
	killed, err := g.OpenProcesses()
	for _, process := range killed {
		defer process.Close()
		process.Signal(unix.SIGKILL)
	}
	// On v1 a frozen process does not die.
	g.Thaw()
	// Wait concurrently, since the first process of a PID namespace exits only after the others.
	var waiting errgroup.Group
	for _, process := range killed {
		waiting.Go(func() error { return errors.Join(process.pidfd.SetReadDeadline(deadline), process.Wait()) })
	}
	err = errors.Join(err, waiting.Wait())
	// A process that exited before its parent has only now been reparented to the server.
	for _, process := range killed {
		process.Reap()
	}
	return err
}

// PreferAsOOMVictim makes the kernel's OOM killer choose the group's processes, and their children, first.
func (g Group) PreferAsOOMVictim() {
	pids, _ := g.Processes()
	for _, pid := range pids {
		// On v1, the thread that starts a machine is in its group for a moment.
		if pid != os.Getpid() {
			_ = writeControl(fmt.Sprintf("/proc/%d/oom_score_adj", pid), 1000) // The process may have exited.
		}
	}
}
