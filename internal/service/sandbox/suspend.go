package sandbox

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"cubby/internal/host/capacity"
	"cubby/internal/model"
	"cubby/internal/storage/artifact"
	"cubby/internal/util/apierr"
	"cubby/internal/util/metrics"
	"cubby/internal/util/wait"
)

// wakeTimeout is how long a request waits for other sandboxes to free memory. It outlasts their time slice.
const wakeTimeout = 30 * time.Second

// autoSave is a save that the server has decided on.
type autoSave struct {
	to model.State
	// message begins the event that tells of it, whose kind is the new state.
	message   string
	filesOnly bool
	// lastChance says that it cannot be put off until there is room.
	lastChance bool
}

func (m *Manager) autoPause(ctx context.Context, running *instance, save autoSave) error {
	return m.saveWithFallback(running, save, func(memory bool, note string) error {
		return m.pauseWithRoom(ctx, running, save.to, memory, infoEvent(string(save.to), save.message+note))
	})
}

// saveWithFallback is the one rule for saves that no client has asked for: save the memory if possible, and otherwise
// the files. A temporary error is returned without the fallback, so that waiting it out costs no process.
func (m *Manager) saveWithFallback(running *instance, how autoSave, save func(memory bool, note string) error) error {
	memory, note, _ := m.chooseMemory(running.record(), SaveOptions{FilesOnly: how.filesOnly}) // Only NeedsMemory can fail.
	err := save(memory, note)
	if err == nil || !memory || isTemporary(err) && !how.lastChance || errors.Is(err, context.Canceled) ||
		running.machine.HasStopped() {
		return err
	}
	return save(false, ", with its files only, since its memory could not be saved: "+err.Error())
}

func isTemporary(err error) bool {
	return apierr.Is(err, apierr.Unavailable) || apierr.Is(err, apierr.NoSpace)
}

// suspendAll is for Close, beside which no other change runs. Sandboxes that find no room
// at first are saved last, one by one, when the others' machines are gone.
func (m *Manager) suspendAll() {
	var saves sync.WaitGroup
	for _, running := range m.instances() {
		saves.Go(func() { _ = m.suspendForStop(running, false) })
	}
	saves.Wait()
	for _, running := range m.instances() {
		if m.suspendForStop(running, true) != nil {
			slog.Error("leaving a sandbox running for the next server", "sandbox", running.record().ID)
			running.deadline.Stop()
			running.machine.DetachNetwork()
			running.machine.Abandon()
		}
	}
}

func (m *Manager) suspendForStop(running *instance, lastChance bool) error {
	if m.node.IsEvicted() {
		m.forget(running.record().ID)
		return nil
	}
	if running.machine.HasStopped() {
		return m.handleExit(running)
	}
	if err := m.node.CheckLease(); err != nil {
		return err
	}
	return m.autoPause(m.ctx, running,
		autoSave{to: model.Suspended, message: "Saved to disk while the server stops", lastChance: lastChance})
}

// SuspendToMove saves a sandbox of a draining node, if it still runs here.
func (m *Manager) SuspendToMove(ctx context.Context, id string) error {
	unlock, err := m.lock(ctx, id)
	if err != nil {
		return err
	}
	defer unlock()
	running := m.instance(id)
	if running == nil {
		return nil
	}
	if running.machine.HasStopped() {
		return m.handleExit(running)
	}
	return m.autoPause(ctx, running, autoSave{to: model.Suspended, message: "Saved, to move to another node"})
}

// ResumeSuspended resumes a sandbox if it is suspended and the host has room to spare.
// To one that is asleep it only applies its deadline.
func (m *Manager) ResumeSuspended(ctx context.Context, project, id string) error {
	return m.change(ctx, project, id, func(record model.Sandbox, _ *instance) error {
		record, err := m.applyDeadline(ctx, record)
		if err != nil || record.State != model.Suspended || record.Asleep {
			return err
		}
		return m.unsuspend(ctx, record, capacity.ForBackgroundResume)
	})
}

// changeWhenThereIsRoom is change for work that begins by resuming a suspended sandbox, and is tried again while
// that lacks memory. It waits without the sandbox's lock, so that the sandbox can be killed or paused meanwhile.
func (m *Manager) changeWhenThereIsRoom(
	ctx context.Context, project, id string, work func(model.Sandbox, *instance) error,
) error {
	deadline, suspended := time.Now().Add(wakeTimeout), false
	lacksMemory := func(err error) bool {
		return suspended && capacity.MemoryLacked(err) > 0 && time.Now().Before(deadline)
	}
	return wait.Retry(ctx, wait.Backoff{Min: time.Second / 2}, lacksMemory, func() error {
		return m.change(ctx, project, id, func(record model.Sandbox, running *instance) error {
			err := work(record, running)
			suspended = record.State == model.Suspended && m.instance(id) == nil
			return err
		})
	})
}

// requireRunning resumes a suspended sandbox, and refuses a paused one. It needs the sandbox's lock.
func (m *Manager) requireRunning(ctx context.Context, record model.Sandbox) (*instance, error) {
	record, err := m.applyDeadline(ctx, record)
	if err == nil && record.State == model.Suspended {
		err = m.unsuspend(ctx, record, capacity.ForTraffic)
	}
	if err != nil {
		return nil, err
	}
	if running := m.instance(record.ID); running != nil {
		return running, nil
	}
	return nil, errPaused(record.ID)
}

// applyDeadline pauses or kills a suspended sandbox whose time has come, and returns the record as it then is.
func (m *Manager) applyDeadline(ctx context.Context, record model.Sandbox) (model.Sandbox, error) {
	if record.State != model.Suspended || model.Now().Before(record.DueAt()) {
		return record, nil
	}
	why := ", since its deadline passed before it could carry on"
	if record.Asleep {
		why = " at its deadline"
	}
	event, idles := infoEvent("paused", "Paused"+why), record.IdlesFirst()
	if record.Settings.Trust.Over(model.Now()) || !idles && !record.Settings.AutoPause {
		return record, cmp.Or(m.end(ctx, record, infoEvent("expired", "Killed"+why)), NotFound(record.ID))
	}
	if idles && record.Asleep {
		event = idlePauseEvent(record)
		metrics.IdleAction("pause")
	}
	if err := m.markPaused(ctx, record, event); err != nil {
		return record, err
	}
	return m.Get(ctx, record.Project, record.ID)
}

// unsuspend resumes a suspended sandbox, whose deadline has not moved. If it lacks more than room, it becomes a paused one.
func (m *Manager) unsuspend(ctx context.Context, record model.Sandbox, purpose capacity.Purpose) error {
	started, err := m.relaunch(ctx, record, purpose)
	_, isExplained := errors.AsType[*apierr.Error](err)
	if err != nil && !isExplained && !artifact.IsDamage(err) && ctx.Err() == nil {
		// A guest kernel just dies on a full disk, which may have room again before anyone looks.
		slog.Warn("cannot resume a suspended sandbox; trying once more", "sandbox", record.ID, "error", err)
		started, err = m.relaunch(ctx, record, purpose)
	}
	if err == nil {
		_, err = m.commitResumed(ctx, record, started)
	} else {
		err = m.resumeFailed(record, err)
	}
	if err == nil || ctx.Err() != nil || m.staysSuspended(record, err) {
		return err
	}
	return errors.Join(err, m.markPaused(ctx, record, errorEvent(EventStranded, "Paused, since it could not be brought back")))
}

// staysSuspended reports whether a resume that failed with this error will be tried again, here or on another node.
func (m *Manager) staysSuspended(record model.Sandbox, err error) bool {
	return record.State == model.Suspended && (isTemporary(err) || m.inCluster() && IsHostSpecific(err))
}

func (m *Manager) findSuspended(id string) (record model.Sandbox, found bool) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	record, found = m.suspended[id]
	return record, found
}

// resumeWhenThereIsRoom is for a single server, which has no other node to leave a suspended sandbox to.
// Reported says that the sandbox's log already tells of the wait.
func (m *Manager) resumeWhenThereIsRoom(record model.Sandbox, reported bool) {
	for {
		err := m.ResumeSuspended(m.ctx, record.Project, record.ID)
		if !m.staysSuspended(record, err) || m.ctx.Err() != nil {
			return
		}
		if !reported {
			m.report(record, "resume_failed", "Waiting to carry on: "+err.Error())
			reported = true
		}
		if capacity.MemoryLacked(err) == 0 {
			_ = wait.For(m.ctx, retryInterval)
		}
		if !m.awaitMemoryFor(record) {
			return
		}
	}
}

// awaitMemoryFor returns true once a suspended sandbox should fit or its deadline has come,
// and false if something else has resumed or ended it.
func (m *Manager) awaitMemoryFor(saved model.Sandbox) bool {
	for wait.For(m.ctx, time.Second) == nil {
		record, found := m.findSuspended(saved.ID)
		if !found || record.Spec.Snapshot.ID != saved.Spec.Snapshot.ID {
			return false
		}
		if !model.Now().Before(record.EndAt) || m.config.Host.FitsInBackground(record.Spec) {
			return true
		}
	}
	return false
}
