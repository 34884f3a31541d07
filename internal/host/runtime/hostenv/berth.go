package hostenv

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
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
)

const (
	// PIDsFile lists the host processes without which the machine is dead, its main one first.
	PIDsFile = "pids.json"
	// holeAllowance is how far sparse files may take a saved tar beyond the disk's size.
	holeAllowance = 1 << 30
)

// Record is written before anything else of a machine is made, so that a later
// server can find all of it.
type Record struct {
	Binary   string       `json:"binary"`
	Size     model.Size   `json:"size"`
	Cgroup   cgroup.Group `json:"cgroup"`
	Reserved bool         `json:"reserved,omitempty"`
}

// Env has the methods of runtime.Machine that are the same in every runtime.
type Env struct {
	Record
	ID, Dir string
	// Console takes the machine's complaints. An adopted machine has none.
	Console *os.File
	// Alive ends when one of the machine's processes does, or when we let go of it.
	Alive context.Context
	// PID and Main are the main process, once Watch has found it.
	PID  int
	Main *cgroup.Process

	yard      *StateDir
	link      *link.Link
	stop      context.CancelFunc
	processes []*cgroup.Process
	watchers  sync.WaitGroup

	onMemoryKill atomic.Pointer[runtime.MemoryKill]
	destroying   sync.Mutex
	// lastCharged is the guard's last reading, or 0 if it has taken none.
	lastCharged atomic.Int64
}

func (y *StateDir) newBerth(id string) *Env {
	b := &Env{yard: y, ID: id, Dir: filepath.Join(y.dir, id)}
	b.Alive, b.stop = context.WithCancel(context.Background())
	return b
}

// WriteJSON puts a file in the machine's folder.
func (b *Env) WriteJSON(name string, value any) error {
	encoded, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(b.Dir, name), encoded, 0o600)
}

// ReadJSON reads a file of the machine's folder.
func (b *Env) ReadJSON(name string, value any) error {
	return readJSON(filepath.Join(b.Dir, name), value)
}

// Connect makes the link, and gives the machine's end for the caller to pass on and close.
func (b *Env) Connect(create func(pin string) (*link.Link, *os.File, error)) (end *os.File, err error) {
	b.link, end, err = create(filepath.Join(b.Dir, pinFile))
	return end, err
}

// Watch follows the processes in PIDsFile, and fails if one has ended.
func (b *Env) Watch() error {
	// Should the kernel ever have to kill for memory, it must not choose the server.
	b.Cgroup.PreferAsOOMVictim()
	var pids []int
	err := b.ReadJSON(PIDsFile, &pids)
	for _, pid := range pids {
		process, openErr := b.Cgroup.OpenProcess(pid)
		if err = errors.Join(err, openErr); openErr != nil {
			continue
		}
		b.PID, b.Main = cmp.Or(b.PID, pid), cmp.Or(b.Main, process)
		b.processes = append(b.processes, process)
		b.watchers.Go(func() {
			_ = process.Wait()
			b.stop()
		})
	}
	return err
}

// Link implements runtime.Machine.
func (b *Env) Link() runtime.Link { return b.link }

// Done implements runtime.Machine.
func (b *Env) Done() <-chan struct{} { return b.Alive.Done() }

// Promote implements runtime.Machine.
func (b *Env) Promote() error { return b.Cgroup.SetBackground(false) }

// CPUTime implements runtime.Machine.
func (b *Env) CPUTime() (time.Duration, error) { return b.Cgroup.CPUTime() }

// Place implements runtime.Machine, for one whose agent may mount.
func (b *Env) Place(map[string]string) error { return nil }

// Flush implements runtime.Machine, for one that has no LateWrites.
func (b *Env) Flush() error { return nil }

// HasLostWrites implements runtime.Machine, for the same.
func (b *Env) HasLostWrites() bool { return false }

// LacksDiskRoom implements runtime.Machine, for the same.
func (b *Env) LacksDiskRoom() bool { return false }

// SaveCost implements runtime.Machine, for one that streams its state.
func (b *Env) SaveCost(bool) int64 { return 0 }

// IsEmulated implements runtime.Machine.
func (b *Env) IsEmulated() bool { return false }

// KillLargest implements runtime.Machine, for one that has no guard on the host.
func (b *Env) KillLargest(context.Context, int64, runtime.MemoryKill) error {
	return errors.ErrUnsupported
}

// Usage implements runtime.Machine.
func (b *Env) Usage() (runtime.Usage, error) {
	memory, err := b.Cgroup.Memory()
	return runtime.Usage{Memory: memory.Pinned, Cache: memory.Cache}, err
}

// OnMemoryKill implements runtime.Machine.
func (b *Env) OnMemoryKill(hear runtime.MemoryKill) { b.onMemoryKill.Store(&hear) }

// ReportMemoryKill tells whoever has asked to hear of it.
func (b *Env) ReportMemoryKill(groups []int32) {
	if hear := b.onMemoryKill.Load(); hear != nil && len(groups) > 0 {
		(*hear)(groups)
	}
}

// SetStopped stops the main process with a signal, or continues it.
func (b *Env) SetStopped(stopped bool) {
	b.Main.Signal(map[bool]syscall.Signal{true: syscall.SIGSTOP, false: syscall.SIGCONT}[stopped])
}

// MaxFileBytes bounds the apparent size of the files that a machine saves.
func (b *Env) MaxFileBytes() int64 { return b.Size.DiskBytes() + holeAllowance }

// LimitHit names the hard limit that the machine has met, if any.
func (b *Env) LimitHit() string {
	switch {
	case b.Cgroup.HitMemoryLimit():
		return b.memoryKillCause()
	case b.Cgroup.HitTaskLimit():
		return "it started too many processes"
	}
	return ""
}

func (b *Env) memoryKillCause() string {
	reached, charged := b.Cgroup.ReachedOwnMemoryLimit(), b.lastCharged.Load()
	switch {
	case reached && (b.Cgroup.Unified || charged > memoryLimit(b.Size)):
		return fmt.Sprintf("it took more than its %d MB of memory, in a way that killing a process could not undo", b.Size.MemoryMB)
	case reached && charged == 0:
		return "the host's kernel killed it for lack of memory, its own or the host's"
	}
	return "the host ran out of memory, and its kernel killed it"
}

// Destroy implements runtime.Machine.
func (b *Env) Destroy() error {
	b.destroying.Lock()
	defer b.destroying.Unlock()
	b.stop()
	if b.link != nil {
		b.link.Close()
	}
	err := b.yard.Remove(b.ID)
	if err == nil {
		b.watchers.Wait()
	}
	b.Abandon()
	return err
}

// Abandon implements runtime.Machine.
func (b *Env) Abandon() {
	b.stop()
	for _, process := range b.processes {
		process.Close()
	}
	if b.link != nil {
		b.link.Close()
	}
	b.Console.Close()
}
