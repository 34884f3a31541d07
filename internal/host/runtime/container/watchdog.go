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

	"cubby/internal/host/runtime/cgroup"
	"cubby/internal/host/runtime/hostenv"
	"cubby/internal/storage/blockdev"
)

const (
	watchdogRole = "guard-disks"
	// watchdogScript waits for its input to close. A shell does that in far less memory than Cubby.
	watchdogScript = `read -r line; exec /proc/self/fd/3 ` + watchdogRole + ` "$STATE_DIR"`
	// serverVariable holds the PID of the server that started the watchdog.
	serverVariable = "SERVER"
	// watchdogInterval is the delay before a dead watchdog is replaced, and between its checks for the next server.
	watchdogInterval = 250 * time.Millisecond
)

// watchdog is a child process that watches the containers' disks from when the server
// exits until the next server has adopted them. It exists only while there are containers.
type watchdog struct {
	mu sync.Mutex
	// dirs holds the containers' folders.
	dirs    map[string]bool
	process *os.Process
	input   *os.File
}

func (w *watchdog) add(dir string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.dirs == nil {
		w.dirs = map[string]bool{}
	}
	w.dirs[dir] = true
	w.startLocked(filepath.Dir(dir))
}

func (w *watchdog) remove(dir string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.dirs, dir)
	if len(w.dirs) == 0 && w.process != nil {
		_ = w.process.Kill() // The process may have exited.
		w.releaseLocked()
	}
}

// handOver activates the watchdog for the containers that a stopping server leaves running.
func (w *watchdog) handOver() {
	w.mu.Lock()
	defer w.mu.Unlock()
	clear(w.dirs)
	w.releaseLocked()
}

func (w *watchdog) releaseLocked() {
	w.input.Close()
	w.process, w.input = nil, nil
}

func (w *watchdog) startLocked(stateDir string) {
	if w.process != nil || len(w.dirs) == 0 {
		return
	}
	cmd, input, err := startWatchdog(stateDir)
	if err != nil {
		slog.Warn("cannot start the process that guards containers' disks after a crash", "error", err)
		return
	}
	w.process, w.input = cmd.Process, input
	go func() {
		_ = cmd.Wait() // Only a signal ends it early.
		time.Sleep(watchdogInterval)
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.process == cmd.Process {
			w.releaseLocked()
			w.startLocked(stateDir)
		}
	}()
}

func startWatchdog(stateDir string) (cmd *exec.Cmd, input *os.File, err error) {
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
	cmd = exec.Command("/bin/sh", "-c", watchdogScript)
	cmd.Env = []string{"STATE_DIR=" + stateDir, serverVariable + "=" + strconv.Itoa(os.Getpid())}
	cmd.Dir, cmd.Stdin, cmd.ExtraFiles = "/", reader, []*os.File{self}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return nil, nil, errors.Join(err, input.Close())
	}
	return cmd, input, nil
}

// markHeld tells the watchdog whether it may thaw the container. Changing a file's size works on a full disk.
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

// whenEnded returns a channel that closes once the process has exited, and so holds no more locks.
func whenEnded(pid int) <-chan struct{} {
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		if process, err := cgroup.OpenProcess(pid); err == nil {
			defer process.Close()
			_ = process.Wait() // Only Close makes it fail.
		}
	}()
	return ended
}

// RunIfAsked returns unless this process is a watchdog whose server has exited.
func RunIfAsked() {
	if len(os.Args) != 3 || os.Args[1] != watchdogRole {
		return
	}
	entries, _ := os.ReadDir(os.Args[2])                 // Without the folder there is nothing to watch.
	server, _ := strconv.Atoi(os.Getenv(serverVariable)) // No process has the id 0.
	serverEnded := whenEnded(server)
	var poller blockdev.Poller
	var watchers sync.WaitGroup
	for _, entry := range entries {
		watchers.Go(func() { watchOrphanedDisk(filepath.Join(os.Args[2], entry.Name()), &poller, serverEnded) })
	}
	watchers.Wait()
	os.Exit(0)
}

// watchOrphanedDisk watches a container's disk until the container exits
// or the next server adopts it. It ignores machines of other runtimes.
func watchOrphanedDisk(dir string, poller *blockdev.Poller, serverEnded <-chan struct{}) {
	env := &hostenv.Env{Dir: dir}
	if unix.Access(env.Path(idsFile), unix.F_OK) != nil || env.ReadRecord() != nil || env.Reserved || !hasProcesses(env) {
		return
	}
	folder, err := os.Open(dir)
	if err != nil {
		return
	}
	defer folder.Close()
	disk, err := blockdev.OpenThin(env.Path(diskFile))
	if err != nil {
		return
	}
	defer disk.Close()
	watcher := diskWatcher{disk: disk, onChange: func(state blockdev.SpaceState) {
		if state == blockdev.Unsafe {
			_ = env.Cgroup.BeginFreeze() // It fails only if the machine is gone.
		} else if !isHeld(dir) {
			// A held container stays frozen: only the next server knows whether its
			// pause was committed or its lease lost.
			env.Cgroup.Thaw()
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
	checks := time.NewTicker(watchdogInterval)
	for due := poller.Add(disk); ; {
		select {
		case <-due:
			unlessTaken(watcher.grow)
		case <-serverEnded:
			// Until now, a lock may have been the dying server's.
			serverEnded = nil
			checks.Reset(watchdogInterval)
		case <-checks.C:
			if serverEnded == nil && unlessTaken(func() {}) || !hasProcesses(env) {
				return
			}
		}
	}
}

func hasProcesses(env *hostenv.Env) bool {
	pids, _ := env.Cgroup.Processes() // A group that is gone has none.
	return len(pids) > 0
}
