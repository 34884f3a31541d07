package gvisor

import (
	"log/slog"
	"os"
	"sync"
	"syscall"
	"time"

	"cubby/internal/host/runtime"
	"cubby/internal/host/runtime/hostenv"
	"cubby/internal/model"
)

// The guest's memory is a memfd, which a cgroup counts as shared memory. What is
// anonymous is the heap of gVisor's kernel, which holds files, pipes and sockets.
// It is charged to the guest only beyond HeapAllowance.
//
// A save or a restore multiplies the heap for a while. So the cgroup's limit is
// raised and the guard is held until it is over, and its garbage is then allowed
// for until the kernel has trimmed it.
const (
	// emptyHeap is Go's and gVisor's own, and is not saved.
	emptyHeap = 12 << 20

	// driverMemory is what the process takes that asks for a save.
	driverMemory = 12 << 20

	// limitMargin is the least that a lowered limit leaves free, for the guard to act in.
	limitMargin = 384 << 20

	heapPollInterval = 100 * time.Millisecond
	// trimTimeout is for builds that do not trim, whose Go runtime takes minutes to do so unasked.
	trimTimeout = 10 * time.Minute
)

// heapRoom is what a machine's heap is allowed at present.
type heapRoom struct {
	// resizing orders the changes of the cgroup's limit, which can be slow.
	resizing sync.Mutex
	// saves counts those begun. Only the latest may lower the limit.
	saves int

	// mu makes a measurement and the allowance agree.
	mu sync.Mutex
	// allowance is 0 while the guard is held.
	allowance int64
}

func (r *heapRoom) allow(bytes int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.allowance = bytes
}

// peakHeap is ample for a save of the largest heap that the guard lets a machine have.
func peakHeap(size model.Size) int64 { return 4 * (HeapAllowance(size) + size.MemoryBytes()) }

func ceiling(size model.Size, heap int64) int64 { return hostenv.MemoryCeiling(size) + heap }

// gauge implements berth.Gauge.
func (m *machine) gauge() (hostenv.Reading, bool) {
	m.room.mu.Lock()
	defer m.room.mu.Unlock()
	reading, ok := m.ReadMemory()
	reading.Charged -= min(reading.Anonymous, m.room.allowance)
	return reading, ok && m.room.allowance > 0
}

func (m *machine) Usage() (runtime.Usage, error) {
	used, err := m.Cgroup.Memory()
	return runtime.Usage{Memory: used.Pinned, Cache: used.Cache, Overhead: min(used.Anonymous, HeapAllowance(m.Size))}, err
}

// SaveCost follows measurements: gVisor's encoder keeps a record of every object until it has written all.
func (m *machine) SaveCost(memory bool) int64 {
	used, _ := m.Cgroup.Memory()
	if memory {
		return driverMemory + max(used.Anonymous, 4*(used.Anonymous-emptyHeap))
	}
	return driverMemory + used.Anonymous/2
}

// withRoomToSave gives save a lock for its driver to inherit. A driver carries on
// when its request is cancelled or its server dies, and the lock tells for how long.
func (m *machine) withRoomToSave(save func(lock *os.File) error) error {
	lock, err := m.lockDir(syscall.LOCK_SH)
	if err != nil {
		return err
	}
	defer lock.Close()
	m.room.resizing.Lock()
	m.room.saves++
	saves := m.room.saves
	m.room.allow(0)
	err = m.Cgroup.SetMemoryLimit(ceiling(m.Size, peakHeap(m.Size)))
	m.Main.Signal(SaveSignal)
	m.room.resizing.Unlock()

	go m.takeRoomBack(saves)
	if err == nil {
		err = save(lock)
	}
	if err != nil {
		return err
	}
	// The driver stays, but only to hold the halt.
	_ = syscall.Flock(int(lock.Fd()), syscall.LOCK_UN)
	return nil
}

func (m *machine) lockDir(how int) (*os.File, error) {
	dir, err := os.Open(m.Dir)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(dir.Fd()), how); err != nil {
		dir.Close()
		return nil, os.NewSyscallError("flock", err)
	}
	return dir, nil
}

// takeRoomBack follows a start, an adoption or a save. It gives up if a later save begins.
func (m *machine) takeRoomBack(saves int) {
	for ; m.Alive.Err() == nil; m.Nap(heapPollInterval) {
		if lock, err := m.lockDir(syscall.LOCK_EX | syscall.LOCK_NB); err == nil {
			lock.Close()
			break
		}
	}
	usual, allowance := HeapAllowance(m.Size), peakHeap(m.Size)
	var trims uint32
	var deadline time.Time
	step := func() (done bool) {
		m.room.resizing.Lock()
		defer m.room.resizing.Unlock()
		if m.room.saves != saves {
			return true
		}
		if deadline.IsZero() {
			trims, deadline = m.status().Trims, time.Now().Add(trimTimeout)
			m.Main.Signal(TrimSignal)
		}
		trimmed := m.status().Trims != trims || time.Now().After(deadline)
		used, err := m.Cgroup.Memory()
		if err != nil {
			return false
		}
		allowance = min(allowance, used.Anonymous)
		if done = trimmed || allowance <= usual; done {
			allowance = usual
		}
		m.room.allow(allowance)
		limit := ceiling(m.Size, max(allowance, min(used.Anonymous, peakHeap(m.Size))))
		// The guest may have grown while the guard was held, and cgroup v2 would kill the machine to fit.
		if used.Pinned+limitMargin > limit {
			return false
		}
		if err := m.Cgroup.SetMemoryLimit(limit); err != nil {
			slog.Debug("cannot lower a machine's memory limit yet", "machine", m.ID, "error", err)
			return false
		}
		return done
	}
	for m.Alive.Err() == nil && !step() {
		m.Nap(heapPollInterval)
	}
}
