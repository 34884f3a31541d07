package berth

import (
	"context"
	"log/slog"
	"time"

	"cubby/internal/runtime"
	"cubby/internal/wait"
)

// At a cgroup's limit the kernel would kill a whole gVisor machine, or one
// process of a container without a word to its owner. So the limit that users
// know is kept by the guard below, which kills only offenders and has them told,
// and the cgroup's lies far enough above to give it time.
const (
	// kernelAllowance is for the agent's memory, and gVisor's.
	kernelAllowance = 64 << 20
	// fillRate is the most that one CPU is taken to allocate in a second.
	fillRate = 2 << 30

	shortestNap = 5 * time.Millisecond
	longestNap  = time.Second
	// settleTime is how long killed processes get to give their memory back.
	settleTime = 2 * time.Second
	// relievePatience bounds the wait for a kernel that is busy or stuck.
	relievePatience = time.Minute
)

func memoryLimit(size runtime.Size) int64 { return size.MemoryBytes() + kernelAllowance }

// MemoryCeiling is the limit for the cgroup of a machine that is guarded.
func MemoryCeiling(size runtime.Size) int64 {
	return memoryLimit(size) + int64(1+size.CPUs)*(384<<20)
}

// StopLargest stops the largest process groups, which together hold that many
// bytes. It gives their numbers inside the machine, and a way to kill them.
type StopLargest func(ctx context.Context, bytes int64) (groups []int32, kill func(), err error)

// GuardMemory sleeps until the machine nears its limit, and then looks as often
// as it must to see the limit passed.
func (b *Berth) GuardMemory(stop StopLargest) {
	group, limit := b.Cgroup, memoryLimit(b.Size)
	// Memory that no kill frees, such as a tmpfs, is borne until it grows, so that its owner can clean up.
	borne := limit
	for b.Alive.Err() == nil {
		memory, err := group.Memory()
		if err == nil && memory.Pinned > borne {
			borne = max(limit, b.relieve(stop, memory.Pinned)+kernelAllowance)
			continue
		}
		borne = min(borne, max(limit, memory.Pinned+kernelAllowance))
		room := float64(borne-memory.Pinned) / float64(fillRate*b.Size.CPUs)
		b.Nap(min(max(time.Duration(room*float64(time.Second)), shortestNap), longestNap))
		if memory.Pinned+memory.Cache < limit*9/10 {
			// If the alarm cannot be set, looking again soon does its job.
			_ = group.AwaitMemory(b.Alive, limit)
		}
	}
}

// relieve kills the largest process groups, to leave a fifth of the memory
// free. If that leaves the machine over its limit, it returns what is still used.
func (b *Berth) relieve(stop StopLargest, used int64) (stuck int64) {
	limit := memoryLimit(b.Size)
	if err := stop.KillLargest(b.Alive, used-limit*4/5, b.ReportMemoryKill); err != nil {
		if b.Alive.Err() == nil {
			slog.Warn("cannot free a machine's memory", "machine", b.ID, "error", err)
		}
		b.Nap(longestNap)
		return 0
	}
	// Looking again at once would kill the innocent for memory that is on its way back.
	stopped, _ := b.Cgroup.Memory()
	for end := time.Now().Add(settleTime); time.Now().Before(end) && b.Alive.Err() == nil; b.Nap(shortestNap) {
		now, _ := b.Cgroup.Memory()
		if stuck = now.Pinned; stuck <= limit || stuck > stopped.Pinned+kernelAllowance {
			return 0
		}
	}
	return stuck
}

// Nap sleeps, unless the machine ends first.
func (b *Berth) Nap(length time.Duration) { _ = wait.For(b.Alive, length) }

// KillLargest is runtime.Machine's, for one that is guarded.
func (stop StopLargest) KillLargest(ctx context.Context, bytes int64, hear runtime.MemoryKill) error {
	ctx, cancel := context.WithTimeout(ctx, relievePatience)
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
