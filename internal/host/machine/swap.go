package machine

import (
	"context"
	"slices"
	"sync"
	"time"

	"cubby/internal/host/capacity"
	"cubby/internal/util/apierr"
)

// Owner is the sandbox that a machine runs, as the host sees it when memory is short.
type Owner interface {
	Status() OwnerStatus
	// SwapOut saves the sandbox with its memory and frees its machine. It skips a sandbox that is being changed.
	SwapOut() error
	// SwapOutFiles does the same without the memory, and reports whether the machine was freed.
	SwapOutFiles() bool
	// HandleOOMKill says that these process groups are being killed for passing the sandbox's own limit.
	HandleOOMKill(groups []int32)
	// ReportHostKill says that these process groups are being killed because the host has no memory left.
	ReportHostKill(groups []int32)
}

// OwnerStatus says how much a sandbox would mind being swapped out.
type OwnerStatus struct {
	// Busy says that a change to the sandbox is under way.
	Busy        bool
	SavesMemory bool
	// HasRequests says that a swap-out would cut open requests.
	HasRequests bool
	// Idle is the time since it was last active, and Age the time since it got its machine.
	Idle, Age time.Duration
}

// AddEvictor registers a source of idle machines. The function destroys one, and reports whether there was any.
// Sources are drained in the order of registration, which must be over before the first start.
func (h *Host) AddEvictor(evictOne func() bool) {
	h.reclaimer.evictors = append(h.reclaimer.evictors, evictOne)
}

// EvictIdle destroys every machine that no sandbox runs on, and reports whether there was any.
func (h *Host) EvictIdle() (found bool) {
	for h.reclaimer.evictOne() {
		found = true
	}
	return found
}

func (r *reclaimer) evictOne() bool {
	return slices.ContainsFunc(r.evictors, func(evictOne func() bool) bool { return evictOne() })
}

// candidates describes the machines in use. AnyBusy says that a large one is in the middle of a change,
// after which it may be gone or can be swapped out.
func (r *reclaimer) candidates() (all []candidate, anyBusy bool) {
	for _, m := range r.host.inUse() {
		usage, err := m.Usage()
		if err != nil || m.HasStopped() {
			continue
		}
		each := candidate{machine: m, memory: usage.Memory, saved: usage.Saved}
		each.Busy = !m.isBuildStep
		if owner := m.owner.Load(); owner != nil {
			each.owner = *owner
			each.OwnerStatus = each.owner.Status()
			each.saveCost, each.lastFit = m.SaveCost(true), m.reclaim.lastFit.Load()
			each.canSwap = !each.Busy && each.SavesMemory && time.Now().UnixNano() > m.reclaim.noSwapUntil.Load()
		}
		anyBusy = anyBusy || each.Busy && each.memory >= worthKilling
		all = append(all, each)
	}
	return all, anyBusy
}

func swapOut(victims []candidate) {
	var swaps sync.WaitGroup
	for _, victim := range victims {
		swaps.Go(func() {
			if victim.owner.SwapOut() != nil {
				victim.machine.reclaim.noSwapUntil.Store(time.Now().Add(failureBackoff).UnixNano())
			}
		})
	}
	swaps.Wait()
}

// admitInOrder lets one start at a time look for room, first come, first served;
// otherwise later and smaller ones could take what is freed for as long as they keep coming.
func (r *reclaimer) admitInOrder(ctx context.Context, admit func() error) error {
	if r.startLock.Acquire(ctx, 1) != nil {
		return context.Cause(ctx)
	}
	defer r.startLock.Release(1)
	return admit()
}

// SaveWithRoom calls save, and calls it again after making room if the host had none for it.
func (h *Host) SaveWithRoom(ctx context.Context, save func() error) error {
	try := func() error { return h.retryAfterTeardowns(ctx, save) }
	// Saves do not queue behind the starts, which may be waiting for what a save frees.
	return h.reclaimer.retryWithRoom(try, func(bytes int64) bool {
		if h.reclaimer.saveLock.Acquire(ctx, 1) != nil {
			return false
		}
		defer h.reclaimer.saveLock.Release(1)
		return h.reclaimer.makeRoom(bytes, isIdle)
	})
}

// retryWithRoom repeats what the host had no room for, as long as idle machines can be evicted or memory freed.
func (r *reclaimer) retryWithRoom(try func() error, freeMemory func(bytes int64) bool) error {
	for retriedForDisk := false; ; {
		err := try()
		if !lacksRoom(err) {
			return err
		}
		// Whatever found the disk full has written much already, so it gets one retry and not one for each machine.
		if apierr.Is(err, apierr.NoSpace) {
			if retriedForDisk || !r.host.EvictIdle() {
				return err
			}
			retriedForDisk = true
			continue
		}
		if r.evictOne() {
			continue
		}
		if lacked := capacity.MemoryLacked(err); lacked == 0 || r.ctx.Err() != nil || !freeMemory(lacked) {
			return err
		}
	}
}

func lacksRoom(err error) bool {
	return apierr.Is(err, apierr.NoSpace) || apierr.CodeOf(err) == capacity.Code
}

// makeRoom swaps nothing out unless that would free enough, and reports whether it has tried.
func (r *reclaimer) makeRoom(bytes int64, mayDisplace func(candidate) bool) bool {
	memory := r.measure()
	all, _ := r.candidates()
	if _, enough := leastActive(all, bytes, memory.ForSaves(memory.free), mayDisplace); !enough {
		return false
	}
	markComputing(all)
	victims, enough := leastActive(all, bytes, memory.ForSaves(memory.free), mayDisplace)
	if enough {
		swapOut(victims)
	}
	return enough
}

// markComputing watches the machines' CPU time for a moment. The periodic samples are too old for this.
func markComputing(all []candidate) {
	const moment = 100 * time.Millisecond
	before := make([]time.Duration, len(all))
	for i, each := range all {
		before[i], _ = each.machine.CPUTime() // A machine that is gone is not swapped out.
	}
	time.Sleep(moment)
	for i, each := range all {
		after, _ := each.machine.CPUTime()
		all[i].computing = after-before[i] > moment/20
	}
}
