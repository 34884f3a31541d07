package machine

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	goruntime "runtime"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"cubby/internal/host/capacity"
	"cubby/internal/proto/controlpb"
	"cubby/internal/util/metrics"
	"cubby/internal/util/wait"
)

// When the host runs out of memory, Linux kills a whole sandbox. The reclaimer acts before that: it evicts idle
// machines, then swaps the least active sandboxes out to disk, and only then kills a command. If the remaining
// machines grow faster than that, they are halted meanwhile.

const (
	// fillRate is the most that one CPU is assumed to allocate in a second.
	fillRate = 2 << 30

	minPollInterval = 10 * time.Millisecond
	maxPollInterval = time.Second
	// reclaimPause keeps a shortage that nothing can end from taking the CPU too.
	reclaimPause = 250 * time.Millisecond
	// busyTimeout is how long a kill is put off for a sandbox that is being changed, and may be swapped out afterwards.
	busyTimeout = 10 * time.Second
	// settleTimeout is how long killed processes get to free their memory.
	settleTimeout = 2 * time.Second
	// failureBackoff is how long a machine is left alone after a swap-out or a kill in it has failed.
	failureBackoff = 10 * time.Second
)

// reclaimer frees the host's memory.
type reclaimer struct {
	host *Host
	ctx  context.Context
	// evictors each destroy one idle machine, and report whether they had any.
	evictors []func() bool
	// lastMeasured is never nil.
	lastMeasured atomic.Pointer[hostMemory]
	// startLock is held to admit a start, and saveLock to make room for a save. They are semaphores since those are fair.
	startLock, saveLock *semaphore.Weighted
}

// reclaimState is what the reclaimer remembers of a machine.
type reclaimState struct {
	// lastFit is the memory that it held when the host last had room.
	lastFit atomic.Int64
	// noSwapUntil is in Unix nanoseconds.
	noSwapUntil atomic.Int64
	// noKillUntil is used only by reclaim, of which one runs at a time.
	noKillUntil time.Time
}

// hostMemory is one measurement.
type hostMemory struct {
	total, free int64
	// saving is lent to saves under way, and comes back by itself.
	saving int64
	capacity.Watermarks
}

func (h hostMemory) isLow() bool      { return h.free < h.Low }
func (h hostMemory) isCritical() bool { return h.free < h.Critical }

func newReclaimer(h *Host) *reclaimer {
	r := &reclaimer{host: h, ctx: h.config.Work.Context()}
	r.startLock, r.saveLock = semaphore.NewWeighted(1), semaphore.NewWeighted(1)
	r.lastMeasured.Store(new(hostMemory))
	r.measure()
	return r
}

// WatchMemory keeps the host from running out of memory, until its work group closes.
func (h *Host) WatchMemory() { h.config.Work.Go(h.reclaimer.watch) }

// NoteMemory records how much a machine holds, so that a later shortage can tell whether it has grown since.
func (m *Machine) NoteMemory(bytes int64) {
	if !m.host.reclaimer.lastMeasured.Load().isLow() {
		m.reclaim.lastFit.Store(bytes)
	}
}

// measure returns the last figures if it cannot get new ones.
func (r *reclaimer) measure() hostMemory {
	if room, err := r.host.config.Capacity.Room(); err == nil {
		total := room.Total.Memory
		r.lastMeasured.Store(&hostMemory{total, room.Free.Memory, room.Saving, capacity.WatermarksOf(total)})
	}
	return *r.lastMeasured.Load()
}

// watch polls often enough to see a watermark passed. It never waits for reclaim.
func (r *reclaimer) watch() {
	defer r.host.haltForMemory(false)
	var reclaiming atomic.Bool
	var previous hostMemory
	var lastReclaim time.Time
	for halted := false; ; {
		memory := r.measure()
		if memory.isCritical() {
			r.host.pending.abort(memory)
		}
		isDue := time.Since(lastReclaim) > reclaimPause || memory.isCritical() && !previous.isCritical()
		if memory.isLow() && isDue && reclaiming.CompareAndSwap(false, true) {
			r.host.config.Work.Go(func() {
				defer reclaiming.Store(false)
				r.reclaim()
			})
		}
		if reclaiming.Load() {
			lastReclaim = time.Now()
		}
		// The halt is repeated while it lasts, for the machines that have come up since.
		if halt := reclaiming.Load() && memory.isCritical(); halt || halted {
			r.host.haltForMemory(halt)
			halted = halt
		}
		previous = memory
		secondsLeft := float64(memory.free-memory.Low) / float64(fillRate*int64(goruntime.NumCPU()))
		interval := min(max(time.Duration(secondsLeft*float64(time.Second)), minPollInterval), maxPollInterval)
		if wait.For(r.ctx, interval) != nil {
			return
		}
	}
}

// reclaim takes the mildest step that is left, until the host has room or no step would help.
// It does not queue for startLock, since machines may be halted until it is done.
func (r *reclaimer) reclaim() {
	for lastProgress := time.Now(); r.ctx.Err() == nil; {
		memory := r.measure()
		if !memory.isLow() {
			return
		}
		if r.evictOne() {
			metrics.HostMemoryAction("evict")
			continue
		}
		all, anyBusy := r.candidates()
		victims := victimsOfShortage(all, memory.free, memory.Watermarks)
		savesWillFinish := memory.saving > 0 && memory.ForSaves(memory.free) > 0
		switch {
		case len(victims) > 0:
			swapOut(victims)
			lastProgress = time.Now()
		case !memory.isCritical():
			return
		case savesWillFinish, anyBusy && time.Since(lastProgress) < busyTimeout:
			_ = wait.For(r.ctx, 5*minPollInterval)
		case !r.lastResort(all):
			return
		}
	}
}

// lastResort kills the largest command of the largest machine. If that frees nothing, it saves the
// sandbox's files alone. It reports whether there was anything left to try.
func (r *reclaimer) lastResort(all []candidate) bool {
	all = slices.DeleteFunc(all, func(each candidate) bool {
		return each.memory < worthKilling || time.Now().Before(each.machine.reclaim.noKillUntil)
	})
	if len(all) == 0 {
		return false
	}
	victim := slices.MaxFunc(all, func(a, b candidate) int { return cmp.Compare(a.memory, b.memory) })
	if !r.killLargest(victim) && (victim.owner == nil || !victim.owner.SwapOutFiles()) {
		victim.machine.reclaim.noKillUntil = time.Now().Add(failureBackoff)
	}
	return true
}

// killLargest reports whether the kill freed memory.
func (r *reclaimer) killLargest(victim candidate) bool {
	m := victim.machine
	defer m.liftMemoryHalt()()
	killed := false
	err := m.KillLargest(r.ctx, 1, func(groups []int32) {
		killed = true
		m.oomKilled.Store(true)
		metrics.HostMemoryAction("kill")
		ctx, cancel := context.WithTimeout(r.ctx, notifyTimeout)
		defer cancel()
		// The groups are killed even if the agent does not answer.
		_, _ = m.Agent.Control.KillForHost(ctx, &controlpb.KillForHostRequest{ProcessGroups: groups})
		if victim.owner != nil {
			victim.owner.ReportHostKill(groups)
		}
	})
	if err != nil && !errors.Is(err, errors.ErrUnsupported) {
		slog.Warn("cannot kill a command for the host's memory", "machine", m.ID, "error", err)
	}
	deadline := time.Now().Add(settleTimeout)
	for killed && time.Now().Before(deadline) && wait.For(r.ctx, minPollInterval) == nil {
		if usage, err := m.Usage(); err != nil || usage.Alone() < victim.memory+victim.saved-worthKilling/8 {
			// The rest of a large process is still being freed.
			m.awaitSteadyMemory()
			return true
		}
	}
	return false
}

// awaitSteadyMemory returns once the machine's memory has stopped changing much, or after settleTimeout.
func (m *Machine) awaitSteadyMemory() {
	ctx, cancel := context.WithTimeout(m.host.config.Work.Context(), settleTimeout)
	defer cancel()
	before, _ := m.Usage()
	for wait.For(ctx, 10*minPollInterval) == nil {
		after, _ := m.Usage()
		if change := after.Memory - before.Memory; max(change, -change) < 4<<20 {
			return
		}
		before = after
	}
}
