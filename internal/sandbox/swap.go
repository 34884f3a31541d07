package sandbox

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"cubby/internal/fault"
	"cubby/internal/metrics"
	"cubby/internal/sandbox/capacity"
	"cubby/internal/store"
)

const eventSwappedOut = "swapped_out"

// occupants looks at the machines that are in use. Changing says that
// a large one is in the middle of a change, after which it may be gone or can be saved.
func (m *Manager) occupants() (all []occupant, changing bool) {
	owners := map[*machine]*live{}
	for _, running := range m.allLive() {
		owners[running.machine] = running
	}
	for _, c := range m.machinesInUse() {
		usage, err := c.Usage()
		if err != nil || c.hasStopped() {
			continue
		}
		each := occupant{machine: c, running: owners[c], memory: usage.Memory}
		isChanging := each.running == nil && !c.isScratch
		if running := each.running; running != nil {
			record := running.record()
			isChanging = m.locks.isHeld(record.ID)
			each.saveCost, each.fitted = c.SaveCost(true), c.fitted.Load()
			each.inUse = running.activity.requests.Load() > 0
			each.idle, each.age = time.Since(time.Unix(0, running.activity.last.Load())), time.Since(running.activity.since)
			each.canSave = !isChanging && m.SavesMemory(record) && time.Now().UnixNano() > c.unsavableUntil.Load()
		}
		changing = changing || isChanging && each.memory >= worthKilling
		all = append(all, each)
	}
	return all, changing
}

// swapOut saves sandboxes with their memory. To their owners they go on running.
func (m *Manager) swapOut(victims []occupant) {
	var saving sync.WaitGroup
	for _, victim := range victims {
		saving.Go(func() {
			err := m.suspendIfFree(victim.running, true, "save",
				info(eventSwappedOut, "Saved to disk, since the host is short of memory; it carries on at its next request, or when there is room"))
			if err != nil {
				victim.machine.unsavableUntil.Store(time.Now().Add(retryInterval).UnixNano())
			}
		})
	}
	saving.Wait()
}

func (m *Manager) swapOutFiles(running *live) bool {
	err := m.suspendIfFree(running, false, "save_files",
		failure(eventSwappedOut, "Saved with its files only, since the host is out of memory and no kill could free this sandbox's"))
	return err == nil && m.findLive(running.record().ID) != running
}

// suspendIfFree does nothing to a sandbox that is being changed, or has left that machine.
func (m *Manager) suspendIfFree(running *live, memory bool, action string, why store.Event) error {
	id := running.record().ID
	unlock, free := m.locks.tryLock(id)
	if !free {
		return nil
	}
	defer unlock()
	if m.findLive(id) != running {
		return nil
	}
	if err := m.pause(m.ctx, running, store.Suspended, memory, why); err != nil {
		slog.Warn("cannot save a sandbox to make room", "sandbox", id, "error", err)
		return err
	}
	metrics.HostMemoryAction(action)
	slog.Info(why.Message, "sandbox", id)
	m.carryOnLater(id)
	return nil
}

// admitInOrder lets one start at a time look for room, in the order of
// their coming, or later and smaller ones could take what is freed for as long as they keep coming.
func (m *Manager) admitInOrder(ctx context.Context, admit func() error) error {
	if m.roomLock.Acquire(ctx, 1) != nil {
		return context.Cause(ctx)
	}
	defer m.roomLock.Release(1)
	return admit()
}

// saveWithRoom makes room for a save that lacks it. That does not queue behind the starts, which may be waiting for what it frees.
func (m *Manager) saveWithRoom(ctx context.Context, save func() error) error {
	return m.withRoom(save, func(bytes int64) bool {
		unlock, err := m.locks.lock(ctx, "room for a save")
		if err != nil {
			return false
		}
		defer unlock()
		return m.makeRoom(bytes, unused)
	})
}

// withRoom repeats what the host had no room for, for as long as spare machines can give way or memory can be freed.
func (m *Manager) withRoom(try func() error, freeMemory func(bytes int64) bool) error {
	for {
		err := try()
		if !lacksRoom(err) {
			return err
		}
		// Whatever found the disk full has already written much, so it gets one more try and not one for each.
		if fault.Is(err, fault.NoSpace) && m.evictSpares() || m.evictSpare() {
			continue
		}
		if lacked := capacity.MemoryLacked(err); lacked == 0 || m.ctx.Err() != nil || !freeMemory(lacked) {
			return err
		}
	}
}

func lacksRoom(err error) bool {
	refusal, marked := errors.AsType[*fault.Error](err)
	return marked && (refusal.Kind == fault.NoSpace || refusal.Code == capacity.Code)
}

// makeRoom saves nothing unless that would free enough, and reports whether it has tried.
func (m *Manager) makeRoom(bytes int64, eligible func(occupant) bool) bool {
	host := m.measureMemory()
	all, _ := m.occupants()
	choose := func() ([]occupant, bool) { return leastActive(all, bytes, host.ForSaves(host.free), eligible) }
	if _, enough := choose(); !enough {
		return false
	}
	markComputing(all)
	victims, enough := choose()
	if enough {
		m.swapOut(victims)
	}
	return enough
}

// markComputing watches the machines for a moment. The samples are too far apart to tell work that has just ended.
func markComputing(all []occupant) {
	const moment = 100 * time.Millisecond
	before := make([]time.Duration, len(all))
	for i, each := range all {
		before[i], _ = each.machine.CPUTime() // One that is gone is not saved.
	}
	time.Sleep(moment)
	for i, each := range all {
		after, _ := each.machine.CPUTime()
		all[i].computing = after-before[i] > moment/20
	}
}

// holdsLessThan reports whether all machines together hold less memory than that.
func (m *Manager) holdsLessThan(bytes int64) bool {
	for _, c := range m.machinesInUse() {
		usage, _ := c.Usage() // One that is gone holds none.
		bytes -= usage.Memory
	}
	return bytes > 0
}
