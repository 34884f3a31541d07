package container

import (
	"errors"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"cubby/internal/host/runtime/hostenv"
	"cubby/internal/storage/blockdev"
)

const (
	standbyRole = "guard-disks"
	// standbyScript waits for its input to close. A shell does that in far less memory than Cubby.
	standbyScript = `read -r line; exec /proc/self/fd/3 ` + standbyRole + ` "$YARD"`
	// serverVariable holds the id of the process that started a standby.
	serverVariable = "SERVER"
	// standbyTimeout is the pause before a standby is replaced, and between its looks for the next server.
	standbyTimeout = 250 * time.Millisecond
)

// standby is a child process that guards the containers' disks from the server's end
// until the next one has adopted them. It exists only while there are containers.
type standby struct {
	mu sync.Mutex
	// covered holds the containers' folders.
	covered map[string]bool
	process *os.Process
	input   *os.File
}

func (s *standby) cover(dir string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.covered == nil {
		s.covered = map[string]bool{}
	}
	s.covered[dir] = true
	s.ensure(filepath.Dir(dir))
}

func (s *standby) forget(dir string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if delete(s.covered, dir); len(s.covered) == 0 && s.process != nil {
		_ = s.process.Kill() // It may have ended.
		s.release()
	}
}

// handOver sets it to work on the containers that a server leaves running.
func (s *standby) handOver() {
	s.mu.Lock()
	defer s.mu.Unlock()
	clear(s.covered)
	s.release()
}

func (s *standby) release() {
	s.input.Close()
	s.process, s.input = nil, nil
}

func (s *standby) ensure(yard string) {
	if s.process != nil || len(s.covered) == 0 {
		return
	}
	cmd, input, err := startStandby(yard)
	if err != nil {
		slog.Warn("cannot start the process that guards containers' disks after a crash", "error", err)
		return
	}
	s.process, s.input = cmd.Process, input
	go func() {
		_ = cmd.Wait() // Only a signal ends it early.
		time.Sleep(standbyTimeout)
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.process == cmd.Process {
			s.release()
			s.ensure(yard)
		}
	}()
}

func startStandby(yard string) (cmd *exec.Cmd, input *os.File, err error) {
	self, err := os.Open("/proc/self/exe")
	if err != nil {
		return nil, nil, err
	}
	defer self.Close()
	reader, input, err := os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	defer reader.Close()
	cmd = exec.Command("/bin/sh", "-c", standbyScript)
	cmd.Env, cmd.Dir, cmd.Stdin, cmd.ExtraFiles = []string{"YARD=" + yard, serverVariable + "=" + strconv.Itoa(os.Getpid())}, "/", reader, []*os.File{self}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return nil, nil, errors.Join(err, input.Close())
	}
	return cmd, input, nil
}

// takeFromStandby has any standby leave a container alone, until the file is closed.
func takeFromStandby(dir string) (*os.File, error) {
	folder, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(folder.Fd()), unix.LOCK_EX); err != nil {
		return nil, errors.Join(os.NewSyscallError("flock", err), folder.Close())
	}
	return folder, nil
}

// markHeld tells a standby whether it may thaw the container. A change of size needs no room on the host.
func markHeld(dir string, held bool) {
	var size int64
	if held {
		size = 1
	}
	_ = os.Truncate(filepath.Join(dir, heldFile), size) // A missing file counts as held.
}

func isHeld(dir string) bool {
	info, err := os.Stat(filepath.Join(dir, heldFile))
	return err != nil || info.Size() > 0
}

// whenEnded gives a channel that closes once the process has ended, and so holds no more locks.
func whenEnded(pid int) <-chan struct{} {
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		if fd, err := unix.PidfdOpen(pid, 0); err == nil {
			defer unix.Close(fd)
			for err = unix.EINTR; errors.Is(err, unix.EINTR); {
				_, err = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, -1)
			}
		}
	}()
	return ended
}

// RunIfAsked returns unless this process is a standby whose server has ended.
func RunIfAsked() {
	if len(os.Args) != 3 || os.Args[1] != standbyRole {
		return
	}
	entries, _ := os.ReadDir(os.Args[2])                 // Without the folder there is nothing to guard.
	server, _ := strconv.Atoi(os.Getenv(serverVariable)) // No process has the id 0.
	serverEnded := whenEnded(server)
	var poller blockdev.Poller
	var guards sync.WaitGroup
	for _, entry := range entries {
		guards.Go(func() { standIn(filepath.Join(os.Args[2], entry.Name()), &poller, serverEnded) })
	}
	guards.Wait()
	os.Exit(0)
}

// standIn guards a machine's disk, if it is a container's, until that ends or the next server has it.
func standIn(dir string, poller *blockdev.Poller, serverEnded <-chan struct{}) {
	found := &hostenv.Env{Dir: dir}
	if unix.Access(filepath.Join(dir, idsFile), unix.F_OK) != nil || found.ReadRecord() != nil || found.Reserved || !hasProcesses(found) {
		return
	}
	folder, err := os.Open(dir)
	if err != nil {
		return
	}
	defer folder.Close()
	disk, err := blockdev.OpenThin(filepath.Join(dir, diskFile))
	if err != nil {
		return
	}
	defer disk.Close()
	guard := diskGuard{disk: disk, onChange: func(room blockdev.Room) {
		if room == blockdev.Unsafe {
			_ = found.Cgroup.BeginFreeze() // It fails only if the machine is gone.
		} else if !isHeld(dir) {
			// Only the next server knows whether a held one's pause was committed, or its lease lost.
			found.Cgroup.Thaw()
		}
	}}
	unlessTaken := func(work func()) (taken bool) {
		if unix.Flock(int(folder.Fd()), unix.LOCK_SH|unix.LOCK_NB) != nil {
			return true
		}
		work()
		_ = unix.Flock(int(folder.Fd()), unix.LOCK_UN) // It cannot fail on an open file.
		return false
	}
	defer poller.Remove(disk)
	checks := time.NewTicker(standbyTimeout)
	for due := poller.Add(disk); ; {
		select {
		case <-due:
			unlessTaken(guard.grow)
		case <-serverEnded:
			// Until now, a lock may have been the dying server's.
			serverEnded = nil
			checks.Reset(standbyTimeout)
		case <-checks.C:
			if serverEnded == nil && unlessTaken(func() {}) || !hasProcesses(found) {
				return
			}
		}
	}
}

func hasProcesses(b *hostenv.Env) bool {
	pids, _ := b.Cgroup.Processes() // A group that is gone has none.
	return len(pids) > 0
}
