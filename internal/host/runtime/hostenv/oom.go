package hostenv

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"cubby/internal/host/runtime"
	"cubby/internal/host/runtime/cgroup"
	"cubby/internal/model"
)

// At a cgroup's limit the kernel would kill a whole gVisor machine, or silently kill one process of a container.
// So the limit that users see is enforced by the user-space OOM watcher in this file, which kills only the
// largest process groups and reports them. The cgroup's limit is far enough above to give the watcher time.
const (
	// agentAllowance is added to a machine's memory for the agent.
	agentAllowance = 64 << 20
	// fillRate is the most that one CPU is taken to allocate in a second.
	fillRate = 2 << 30

	minPollInterval   = 5 * time.Millisecond
	maxPollInterval   = time.Second
	noReadingInterval = 50 * time.Millisecond
	// settleTime is how long killed processes get to release their memory.
	settleTime = 2 * time.Second
	// killTimeout bounds the wait for a gVisor kernel that is busy or stuck.
	killTimeout = time.Minute
)

// MemoryLimit is what the OOM watcher enforces.
func MemoryLimit(size model.Size) int64 { return size.MemoryBytes() + agentAllowance }

// MemoryCeiling returns the cgroup limit for a machine that has an OOM watcher.
func MemoryCeiling(size model.Size) int64 {
	return MemoryLimit(size) + int64(1+size.CPUs)*(384<<20)
}

// StopLargest stops the largest process groups until they add up to bytes.
// It returns their ids inside the machine, and a function that kills them.
type StopLargest func(ctx context.Context, bytes int64) (groups []int32, kill func(), err error)

// Reading is a machine's memory, and how much of that counts against its limit.
type Reading struct {
	cgroup.Memory
	Charged int64
	// Shared is the part of Charged that lies outside the cgroup.
	Shared int64
}

// Gauge takes a Reading. The OOM watcher does nothing while ok is false.
type Gauge func() (reading Reading, ok bool)

// ReadMemory is the Gauge that charges all that cannot be reclaimed.
func (e *Env) ReadMemory() (Reading, bool) {
	memory, err := e.Cgroup.Memory()
	return Reading{Memory: memory, Charged: memory.Pinned}, err == nil
}

// WatchMemory runs the OOM watcher until the machine ends. It sleeps until the
// machine nears its limit, and then polls often enough to see the limit passed.
func (e *Env) WatchMemory(gauge Gauge) {
	limit := MemoryLimit(e.Size)
	// Memory that no kill frees, such as a tmpfs, is tolerated until it grows, so that its owner can clean up.
	tolerated := limit
	for e.Alive.Err() == nil {
		memory, ok := gauge()
		if !ok {
			e.Sleep(noReadingInterval)
			continue
		}
		// A machine that is being killed reads low.
		if e.lastCharged.Load() <= limit || memory.Charged > limit || !e.Cgroup.HitMemoryLimit() {
			e.lastCharged.Store(memory.Charged)
		}
		if memory.Charged > tolerated {
			tolerated = max(limit, e.freeMemory(gauge, memory.Charged)+agentAllowance)
			continue
		}
		tolerated = min(tolerated, max(limit, memory.Charged+agentAllowance))
		secondsLeft := float64(tolerated-memory.Charged) / float64(fillRate*e.Size.CPUs)
		e.Sleep(min(max(time.Duration(secondsLeft*float64(time.Second)), minPollInterval), maxPollInterval))
		if memory.Pinned+memory.Cache+memory.Shared < limit*9/10 {
			// If the alarm cannot be set, polling still works.
			_ = e.Cgroup.AwaitMemory(e.Alive, limit-memory.Shared)
		}
	}
}

// freeMemory kills the largest process groups, to leave a fifth of the memory free.
// It returns the memory still in use if that is over the limit, and otherwise 0.
func (e *Env) freeMemory(gauge Gauge, used int64) (remaining int64) {
	limit := MemoryLimit(e.Size)
	if err := e.KillLargest(e.Alive, used-limit*4/5, e.ReportMemoryKill); err != nil {
		if e.Alive.Err() == nil {
			slog.Warn("cannot free a machine's memory", "machine", e.ID, "error", err)
		}
		e.Sleep(maxPollInterval)
		return 0
	}
	// Wait for the memory to be released, or the next reading would kill more processes needlessly.
	stopped, _ := gauge()
	for end := time.Now().Add(settleTime); time.Now().Before(end) && e.Alive.Err() == nil; e.Sleep(minPollInterval) {
		now, _ := gauge()
		if remaining = now.Charged; remaining <= limit || remaining > stopped.Charged+agentAllowance {
			return 0
		}
	}
	return remaining
}

func (e *Env) KillLargest(ctx context.Context, bytes int64, notify runtime.MemoryKill) error {
	if e.StopLargest == nil {
		return errors.ErrUnsupported
	}
	ctx, cancel := context.WithTimeout(ctx, killTimeout)
	defer cancel()
	groups, kill, err := e.StopLargest(ctx, bytes)
	if err != nil {
		return err
	}
	defer kill()
	if len(groups) > 0 {
		notify(groups)
	}
	return nil
}

// ReportMemoryKill calls the callback that OnMemoryKill has set.
func (e *Env) ReportMemoryKill(groups []int32) {
	if notify := e.onMemoryKill.Load(); notify != nil && len(groups) > 0 {
		(*notify)(groups)
	}
}

// LimitHit describes the cgroup limit that the machine has hit, or returns "".
func (e *Env) LimitHit() string {
	switch {
	case e.Cgroup.HitMemoryLimit():
		return e.memoryKillCause()
	case e.Cgroup.HitTaskLimit():
		return "it started too many processes"
	}
	return ""
}

func (e *Env) memoryKillCause() string {
	reached, charged := e.Cgroup.ReachedOwnMemoryLimit(), e.lastCharged.Load()
	switch {
	case reached && (e.Cgroup.Unified || charged > MemoryLimit(e.Size)):
		return fmt.Sprintf("it took more than its %d MB of memory, in a way that killing a process could not undo",
			e.Size.MemoryMB)
	case reached && charged == 0:
		return "the host's kernel killed it for lack of memory, its own or the host's"
	}
	return "the host ran out of memory, and its kernel killed it"
}
