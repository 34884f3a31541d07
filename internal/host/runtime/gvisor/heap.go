package gvisor

import (
	"log/slog"
	"sync"
	"syscall"
	"time"

	"cubby/internal/host/runtime"
	"cubby/internal/host/runtime/hostenv"
	"cubby/internal/model"
)

// The guest's memory is a memfd, which a cgroup counts as shared memory. Anonymous memory is the heap of gVisor's
// kernel, which holds files, pipes and sockets. The heap is charged to the guest only beyond HeapAllowance.
//
// A save or a restore temporarily multiplies the heap. So the cgroup's limit is raised and the OOM watcher is
// suspended until that is over, and the garbage is then tolerated until gVisor's kernel has trimmed its heap.
const (
	// emptyHeap is the heap of an idle gVisor kernel, which is not saved.
	emptyHeap = 12 << 20

	// driverMemory is what the driver process uses during a save.
	driverMemory = 12 << 20

	// limitMargin is the least that a lowered limit leaves free, so that the OOM watcher has time to act.
	limitMargin = 384 << 20

	heapPollInterval = 100 * time.Millisecond
	// trimTimeout is for older releases, which ignore TrimSignal. Their Go runtime takes minutes to trim by itself.
	trimTimeout = 10 * time.Minute

	filesPerMB = 400
	// heapPerFile is the 3 KB that gVisor's kernel keeps for a file, and space for garbage.
	heapPerFile = 4 << 10
)

// MaxFiles is how many files and folders a machine may add to its image, and again how many hard links.
func MaxFiles(size model.Size) int64 { return int64(size.MemoryMB) * filesPerMB }

// HeapAllowance is how much heap gVisor's kernel may use before the excess counts as the guest's memory.
func HeapAllowance(size model.Size) int64 { return MaxFiles(size) * heapPerFile }

// heapBudget is how much heap a machine is currently allowed.
type heapBudget struct {
	// resizing orders the changes of the cgroup's limit, which can be slow.
	resizing sync.Mutex
	// saves counts the saves that have begun. Only the latest may lower the limit.
	saves int

	// mu keeps a measurement consistent with the allowance.
	mu sync.Mutex
	// allowance is 0 while the OOM watcher is suspended.
	allowance int64
}

func (b *heapBudget) allow(bytes int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.allowance = bytes
}

// peakHeap is enough to save the largest heap that the OOM watcher lets a machine have.
func peakHeap(size model.Size) int64 { return 4 * (HeapAllowance(size) + size.MemoryBytes()) }

func ceiling(size model.Size, heap int64) int64 { return hostenv.MemoryCeiling(size) + heap }

// gauge is a hostenv.Gauge that leaves out the heap's allowance, and adds the shared pages.
func (m *machine) gauge() (hostenv.Reading, bool) {
	reading, ok := m.readOwnMemory()
	reading.Shared = m.sharedBytes()
	if ok && reading.Shared > 0 && reading.Charged+reading.Shared > hostenv.MemoryLimit(m.Size) {
		ok = m.recountShared()
		reading.Shared = m.sharedBytes()
	}
	reading.Charged += reading.Shared
	return reading, ok
}

func (m *machine) readOwnMemory() (hostenv.Reading, bool) {
	m.heap.mu.Lock()
	defer m.heap.mu.Unlock()
	reading, ok := m.ReadMemory()
	reading.Charged -= min(reading.Anonymous, m.heap.allowance)
	return reading, ok && m.heap.allowance > 0
}

func (m *machine) Usage() (runtime.Usage, error) {
	used, err := m.Cgroup.Memory()
	part := m.partOfCopy()
	return runtime.Usage{
		Memory: used.Pinned + part, Cache: used.Cache, Overhead: min(used.Anonymous, HeapAllowance(m.Size)),
		Saved: m.sharedBytes() - part,
	}, err
}

// SaveCost follows measurements: gVisor's encoder keeps a record of every object until it has written all.
func (m *machine) SaveCost(memory bool) int64 {
	used, _ := m.Cgroup.Memory()
	if memory {
		return driverMemory + max(used.Anonymous, 4*(used.Anonymous-emptyHeap))
	}
	return driverMemory + used.Anonymous/2
}

// raiseLimit raises the memory limit for a save, whose caller has locked the machine's folder. The limit
// comes down again once that lock is free, even after an error.
func (m *machine) raiseLimit() error {
	m.heap.resizing.Lock()
	defer m.heap.resizing.Unlock()
	m.heap.saves++
	m.heap.allow(0)
	err := m.Cgroup.SetMemoryLimit(ceiling(m.Size, peakHeap(m.Size)))
	m.Main.Signal(SaveSignal)
	go m.lowerLimit(m.heap.saves)
	return err
}

// lowerLimit brings the memory limit back down after a start, an
// adoption or a save. It gives up if a later save begins.
func (m *machine) lowerLimit(saves int) {
	for ; m.Alive.Err() == nil; m.Sleep(heapPollInterval) {
		if lock, err := m.LockDir(syscall.LOCK_EX | syscall.LOCK_NB); err == nil {
			lock.Close()
			break
		}
	}
	usual, allowance := HeapAllowance(m.Size), peakHeap(m.Size)
	var trims uint32
	var deadline time.Time
	step := func() (done bool) {
		m.heap.resizing.Lock()
		defer m.heap.resizing.Unlock()
		if m.heap.saves != saves {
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
		done = trimmed || allowance <= usual
		if done {
			allowance = usual
		}
		m.heap.allow(allowance)
		limit := ceiling(m.Size, max(allowance, min(used.Anonymous, peakHeap(m.Size))))
		// The guest may have grown while the OOM watcher was suspended, and cgroup v2 would kill the machine to fit.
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
		m.Sleep(heapPollInterval)
	}
}
