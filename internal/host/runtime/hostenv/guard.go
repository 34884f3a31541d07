package hostenv

import (
	"context"
	"log/slog"
	"time"

	"cubby/internal/host/runtime"
	"cubby/internal/host/runtime/cgroup"
	"cubby/internal/model"
	"cubby/internal/util/wait"
)

// At a cgroup's limit the kernel would kill a whole gVisor machine, or one
// process of a container without a word to its owner. So the limit that users
// know is kept by the guard below, which kills only offenders and has them told,
// and the cgroup's lies far enough above to give it time.
const (
	// kernelAllowance is for the agent's memory.
	kernelAllowance = 64 << 20
	// fillRate is the most that one CPU is taken to allocate in a second.
	fillRate = 2 << 30

	shortestNap = 5 * time.Millisecond
	longestNap  = time.Second
	blindNap    = 50 * time.Millisecond
	// settleTime is how long killed processes get to give their memory back.
	settleTime = 2 * time.Second
	// relieveTimeout bounds the wait for a kernel that is busy or stuck.
	relieveTimeout = time.Minute
)

func memoryLimit(size model.Size) int64 { return size.MemoryBytes() + kernelAllowance }

// MemoryCeiling is the limit for the cgroup of a machine that is guarded.
func MemoryCeiling(size model.Size) int64 {
	return memoryLimit(size) + int64(1+size.CPUs)*(384<<20)
}

// StopLargest stops the largest process groups, which together hold that many
// bytes. It gives their numbers inside the machine, and a way to kill them.
type StopLargest func(ctx context.Context, bytes int64) (groups []int32, kill func(), err error)

// Reading is a machine's memory, and how much of that counts against its limit.
type Reading struct {
	cgroup.Memory
	Charged int64
}

// Gauge takes a Reading. The guard does nothing while it is not ok.
type Gauge func() (reading Reading, ok bool)

// ReadMemory is the Gauge that charges all that cannot be reclaimed.
func (b *Env) ReadMemory() (Reading, bool) {
	memory, err := b.Cgroup.Memory()
	return Reading{memory, memory.Pinned}, err == nil
}

// GuardMemory is GuardMemoryBy with ReadMemory.
func (b *Env) GuardMemory(stop StopLargest) { b.GuardMemoryBy(b.ReadMemory, stop) }

// GuardMemoryBy sleeps until the machine nears its limit, and then looks as often
// as it must to see the limit passed.
func (b *Env) GuardMemoryBy(gauge Gauge, stop StopLargest) {
	limit := memoryLimit(b.Size)
	// Memory that no kill frees, such as a tmpfs, is borne until it grows, so that its owner can clean up.
	borne := limit
	for b.Alive.Err() == nil {
		memory, ok := gauge()
		if !ok {
			b.Nap(blindNap)
			continue
		}
		// A machine that is being killed reads low.
		if b.lastCharged.Load() <= limit || memory.Charged > limit || !b.Cgroup.HitMemoryLimit() {
			b.lastCharged.Store(memory.Charged)
		}
		if memory.Charged > borne {
			borne = max(limit, b.relieve(gauge, stop, memory.Charged)+kernelAllowance)
			continue
		}
		borne = min(borne, max(limit, memory.Charged+kernelAllowance))
		room := float64(borne-memory.Charged) / float64(fillRate*b.Size.CPUs)
		b.Nap(min(max(time.Duration(room*float64(time.Second)), shortestNap), longestNap))
		if memory.Pinned+memory.Cache < limit*9/10 {
			// If the alarm cannot be set, looking again soon does its job.
			_ = b.Cgroup.AwaitMemory(b.Alive, limit)
		}
	}
}

// relieve kills the largest process groups, to leave a fifth of the memory
// free. If that leaves the machine over its limit, it returns what is still used.
func (b *Env) relieve(gauge Gauge, stop StopLargest, used int64) (stuck int64) {
	limit := memoryLimit(b.Size)
	if err := stop.KillLargest(b.Alive, used-limit*4/5, b.ReportMemoryKill); err != nil {
		if b.Alive.Err() == nil {
			slog.Warn("cannot free a machine's memory", "machine", b.ID, "error", err)
		}
		b.Nap(longestNap)
		return 0
	}
	// Looking again at once would kill the innocent for memory that is on its way back.
	stopped, _ := gauge()
	for end := time.Now().Add(settleTime); time.Now().Before(end) && b.Alive.Err() == nil; b.Nap(shortestNap) {
		now, _ := gauge()
		if stuck = now.Charged; stuck <= limit || stuck > stopped.Charged+kernelAllowance {
			return 0
		}
	}
	return stuck
}

// Nap sleeps, unless the machine ends first.
func (b *Env) Nap(length time.Duration) { _ = wait.For(b.Alive, length) }

// KillLargest is runtime.Machine's, for one that is guarded.
func (stop StopLargest) KillLargest(ctx context.Context, bytes int64, hear runtime.MemoryKill) error {
	ctx, cancel := context.WithTimeout(ctx, relieveTimeout)
	defer cancel()
	groups, kill, err := stop(ctx, bytes)
	if err != nil {
		return err
	}
	defer kill()
	if len(groups) > 0 {
		hear(groups)
	}
	return nil
}
