package sandbox

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"cubby/internal/host/capacity"
	"cubby/internal/model"
	"cubby/internal/util/apierr"
	"cubby/internal/util/wait"
)

// autoSave is a save that the server has decided on.
type autoSave struct {
	state model.State
	// kind and story begin the event that tells of it.
	kind, story string
	filesOnly   bool
	// lastChance says that it cannot be put off until there is room.
	lastChance bool
}

// pauseUnasked takes a sandbox's machine away.
func (m *Manager) pauseUnasked(ctx context.Context, running *live, save autoSave) error {
	return m.keepMost(running, SaveOptions{FilesOnly: save.filesOnly}, save.lastChance, func(memory bool, note string) error {
		return m.pauseWithRoom(ctx, running, save.state, memory, info(save.kind, save.story+note))
	})
}

// keepMost is the one rule for saves that no client has asked for: the memory if it can be saved, and otherwise
// the files. A lack of room, or an outage, that can be waited out is an error, and so costs no process.
func (m *Manager) keepMost(running *live, wanted SaveOptions, lastChance bool, save func(memory bool, note string) error) error {
	memory, note, _ := m.chooseMemory(running.record(), wanted) // Only NeedsMemory is refused.
	err := save(memory, note)
	if err == nil || !memory || isPassing(err) && !lastChance || errors.Is(err, context.Canceled) || running.machine.hasStopped() {
		return err
	}
	return save(false, ", with its files only, since its memory could not be saved: "+err.Error())
}

func isPassing(err error) bool {
	return apierr.Is(err, apierr.Unavailable) || apierr.Is(err, apierr.NoSpace)
}

// suspendAll is for Close, which no other change runs beside. Those that find no room at
// first go last, one by one, when the others' machines are gone.
func (m *Manager) suspendAll() {
	var suspending sync.WaitGroup
	for _, running := range m.allLive() {
		suspending.Go(func() { _ = m.suspend(running, false) })
	}
	suspending.Wait()
	for _, running := range m.allLive() {
		if m.suspend(running, true) != nil {
			slog.Error("leaving a sandbox running for the next server", "sandbox", running.record().ID)
			running.deadline.Stop()
			running.machine.disconnect()
			running.machine.Abandon()
		}
	}
}

func (m *Manager) suspend(running *live, lastChance bool) error {
	if m.Cluster.IsEvicted() {
		m.replaceLive(model.Sandbox{ID: running.record().ID}, nil)
		return nil
	}
	if running.machine.hasStopped() {
		return m.mourn(running)
	}
	if err := m.Cluster.CheckLease(); err != nil {
		return err
	}
	return m.pauseUnasked(m.ctx, running, autoSave{state: model.Suspended, kind: "suspended", story: "Saved to disk while the server stops", lastChance: lastChance})
}

func (m *Manager) findSuspended(id string) (record model.Sandbox, found bool) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	record, found = m.suspended[id]
	return record, found
}

// carryOnLater brings back a suspended sandbox once there is room. In a cluster, tendSuspended does.
func (m *Manager) carryOnLater(id string) {
	record, found := m.findSuspended(id)
	if found && m.Cluster == nil {
		m.background(func() {
			if m.awaitMemoryFor(record) {
				m.carryOnWhenThereIsRoom(record, true)
			}
		})
	}
}

// carryOnWhenThereIsRoom is for a server on its own, which has no other node to leave a suspended sandbox to.
// Told says that its log already tells of the wait.
func (m *Manager) carryOnWhenThereIsRoom(record model.Sandbox, told bool) {
	for {
		err := m.tell(m.ctx, order{Verb: toCarryOn, Project: record.Project, ID: record.ID})
		if !m.willRetry(record, err) || m.ctx.Err() != nil {
			return
		}
		if !told {
			m.report(record, "resume_failed", "Waiting to carry on: "+err.Error())
			told = true
		}
		if capacity.MemoryLacked(err) == 0 {
			_ = wait.For(m.ctx, retryInterval)
		}
		if !m.awaitMemoryFor(record) {
			return
		}
	}
}

// awaitMemoryFor returns once a suspended sandbox should fit, or its deadline has come. It gives false if something else has moved it on.
func (m *Manager) awaitMemoryFor(saved model.Sandbox) bool {
	for wait.For(m.ctx, time.Second) == nil {
		record, found := m.findSuspended(saved.ID)
		if !found || record.Spec.Snapshot.ID != saved.Spec.Snapshot.ID {
			return false
		}
		host := m.memory.Load()
		if !now().Before(record.EndAt) || m.Capacity.FreeMemoryWanted(m.need(record.Spec), capacity.Unhurried, host.Watermarks) <= host.free {
			return true
		}
	}
	return false
}
