package hostenv

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"cubby/internal/host/runtime"
	"cubby/internal/host/runtime/cgroup"
	"cubby/internal/host/runtime/link"
	"cubby/internal/model"
	"cubby/internal/util/wait"
)

const (
	// PIDsFile lists the host processes without which the machine is dead, its main one first.
	PIDsFile = "pids.json"
	// holeAllowance is how far sparse files may take a saved tar beyond the disk's size.
	holeAllowance = 1 << 30
)

// Record is written before any other resource of a machine is created, so that a later server can find them all.
type Record struct {
	Binary   string       `json:"binary"`
	Size     model.Size   `json:"size"`
	Cgroup   cgroup.Group `json:"cgroup"`
	Reserved bool         `json:"reserved,omitempty"`
}

// Env is one machine's host environment: its folder, cgroup, link and processes. Each
// runtime embeds it, and so gets the methods of runtime.Machine that they have in common.
type Env struct {
	Record
	ID, Dir string
	// Console receives the machine's error output. An adopted machine has none.
	Console *os.File
	// Alive ends when one of the machine's processes exits, or at Destroy or Abandon.
	Alive context.Context
	// PID and Main are the main process, once Watch has found it.
	PID  int
	Main *cgroup.Process
	// StopLargest is nil for a runtime with no OOM watcher on the host.
	StopLargest StopLargest

	stateDir  *StateDir
	link      *link.Link
	stop      context.CancelFunc
	processes []*cgroup.Process
	watchers  sync.WaitGroup

	onMemoryKill atomic.Pointer[runtime.MemoryKill]
	destroying   sync.Mutex
	// lastCharged is the OOM watcher's last reading, or 0 if it has taken none.
	lastCharged atomic.Int64
}

func (s *StateDir) newEnv(id string) *Env {
	e := &Env{stateDir: s, ID: id, Dir: filepath.Join(s.dir, id)}
	e.Alive, e.stop = context.WithCancel(context.Background())
	return e
}

// Path returns the path of a file in the machine's folder.
func (e *Env) Path(name string) string { return filepath.Join(e.Dir, name) }

// WriteJSON puts a file in the machine's folder.
func (e *Env) WriteJSON(name string, value any) error { return WriteJSON(e.Path(name), value) }

// ReadJSON reads a file of the machine's folder.
func (e *Env) ReadJSON(name string, value any) error { return ReadJSON(e.Path(name), value) }

// ReadRecord loads the Record from Dir.
func (e *Env) ReadRecord() error { return e.ReadJSON(recordFile, &e.Record) }

// LockDir takes a flock on the machine's folder, which lasts until the returned file is closed.
func (e *Env) LockDir(how int) (*os.File, error) {
	dir, err := os.Open(e.Dir)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(dir.Fd()), how); err != nil {
		dir.Close()
		return nil, os.NewSyscallError("flock", err)
	}
	return dir, nil
}

// CreateLink creates the link, and returns the machine's end for the caller to pass on and close.
func (e *Env) CreateLink(create func(pin string) (*link.Link, *os.File, error)) (end *os.File, err error) {
	e.link, end, err = create(e.Path(pinFile))
	return end, err
}

// Watch ends Alive when a process in PIDsFile exits. If one has exited already, it fails with the machine's cause.
func (e *Env) Watch(cause func() string) error {
	var pids []int
	err := e.ReadJSON(PIDsFile, &pids)
	if errors.Join(err, e.watch(pids...)) != nil {
		return errors.New(cause())
	}
	return nil
}

// WatchAlso adds a process to PIDsFile, and watches it too.
func (e *Env) WatchAlso(pid int) error {
	var pids []int
	if err := e.ReadJSON(PIDsFile, &pids); err != nil {
		return err
	}
	e.destroying.Lock()
	defer e.destroying.Unlock()
	return errors.Join(e.WriteJSON(PIDsFile, append(pids, pid)), e.watch(pid))
}

func (e *Env) watch(pids ...int) (err error) {
	// If the kernel's OOM killer ever runs, it must not choose the server.
	e.Cgroup.PreferAsOOMVictim()
	for _, pid := range pids {
		process, openErr := e.Cgroup.OpenProcess(pid)
		if openErr != nil {
			err = errors.Join(err, openErr)
			continue
		}
		if e.Main == nil {
			e.PID, e.Main = pid, process
		}
		e.processes = append(e.processes, process)
		e.watchers.Go(func() {
			_ = process.Wait()
			e.stop()
		})
	}
	return err
}

// Sleep returns after length, or earlier if the machine ends.
func (e *Env) Sleep(length time.Duration) { _ = wait.For(e.Alive, length) }

// MaxFileBytes bounds the apparent size of the files that a machine saves.
func (e *Env) MaxFileBytes() int64 { return e.Size.DiskBytes() + holeAllowance }

// The rest are the default methods of runtime.Machine. A runtime overrides those that differ.

func (e *Env) Link() runtime.Link { return e.link }

func (e *Env) Done() <-chan struct{} { return e.Alive.Done() }

// SetHalted stops the main process with a signal, or continues it. Without gVisor's kernel a guest process can only
// compute. Unlike a driver's halt this starts no process, so it is quick for hundreds of machines.
func (e *Env) SetHalted(halted bool) {
	if halted {
		e.Main.Signal(syscall.SIGSTOP)
	} else {
		e.Main.Signal(syscall.SIGCONT)
	}
}

func (e *Env) Promote() error { return e.Cgroup.SetBackground(false) }

func (e *Env) Freeze(ctx context.Context) error {
	if err := e.Cgroup.CheckFreezer(); err != nil {
		return err
	}
	return e.Cgroup.Freeze(ctx)
}

func (e *Env) Thaw() { e.Cgroup.Thaw() }

func (e *Env) CPUTime() (time.Duration, error) { return e.Cgroup.CPUTime() }

func (e *Env) Usage() (runtime.Usage, error) {
	memory, err := e.Cgroup.Memory()
	return runtime.Usage{Memory: memory.Pinned, Cache: memory.Cache}, err
}

func (e *Env) OnMemoryKill(notify runtime.MemoryKill) { e.onMemoryKill.Store(&notify) }

// Place implements runtime.Machine, for a runtime whose agent may mount.
func (e *Env) Place(map[string]string) error { return nil }

// These are for a runtime without LateWrites.
func (e *Env) Flush() error        { return nil }
func (e *Env) HasLostWrites() bool { return false }

// SaveCost implements runtime.Machine, for a runtime that streams its state.
func (e *Env) SaveCost(bool) int64 { return 0 }

func (e *Env) IsEmulated() bool { return false }

func (e *Env) HasReservedDisk() bool { return e.Reserved }

func (e *Env) KillProcesses() error { return e.Cgroup.Kill() }

func (e *Env) Destroy() error {
	e.destroying.Lock()
	defer e.destroying.Unlock()
	e.stop()
	if e.link != nil {
		e.link.Close()
	}
	err := e.stateDir.Remove(e.ID)
	if err == nil {
		e.watchers.Wait()
	}
	e.Abandon()
	return err
}

func (e *Env) Abandon() {
	e.stop()
	for _, process := range e.processes {
		process.Close()
	}
	if e.link != nil {
		e.link.Close()
	}
	e.Console.Close()
}
