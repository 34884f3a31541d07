package sandbox

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"connectrpc.com/connect"

	"cubby/internal/model"
	"cubby/internal/util/metrics"
)

// A sandbox with no process of its user does nothing until its next request, so the server suspends it, and says
// that it is asleep. Unlike other suspended sandboxes it is resumed only for a request, and until then it costs
// a record and a timer. Sleep is only a saving: whenever it might be noticed, or fails, the sandbox stays awake.

const (
	// maxSleepBytes bounds a sleeper's memory and files, since a request may have to wait for their save and restore.
	maxSleepBytes = 512 << 20
	// sleepRetryInterval follows a save that has failed.
	sleepRetryInterval = 5 * time.Minute
	// sleepUploadTimeout bounds how long a cluster's bucket can keep a request waiting for a sandbox that is falling asleep.
	sleepUploadTimeout = 5 * time.Second
)

// sleepState is what an instance remembers of its attempts to sleep.
type sleepState struct {
	// mu is held for a whole attempt.
	mu        sync.Mutex
	notBefore time.Time
	// agentTooOld says that the agent cannot tell whether the sandbox is idle.
	agentTooOld bool
}

// sleeper is what stays in memory of a sandbox that is asleep.
type sleeper struct {
	deadline *time.Timer
	metrics  *history
}

// sleepIfIdle follows each periodic sample.
func (m *Manager) sleepIfIdle(running *instance) {
	state, after := &running.sleep, m.config.SleepAfter
	if after == 0 || !state.mu.TryLock() {
		return
	}
	defer state.mu.Unlock()
	lastRequest := running.activity.lastRequest()
	if time.Since(lastRequest) < after || state.agentTooOld || time.Now().Before(state.notBefore) {
		return
	}
	state.notBefore = time.Now().Add(after)
	if !m.maySleep(running) {
		return
	}
	// With no process, only a request could change the answer.
	idle, err := running.machine.IsIdle(m.ctx)
	state.agentTooOld = connect.CodeOf(err) == connect.CodeUnimplemented
	if !idle {
		return
	}
	err = m.config.Work.Do(m.ctx, func(context.Context) error { return m.sleep(running, lastRequest) })
	if err != nil && m.ctx.Err() == nil {
		slog.Warn("cannot put an idle sandbox to sleep", "sandbox", running.record().ID, "error", err)
		state.notBefore = time.Now().Add(sleepRetryInterval)
	}
}

// maySleep reports whether a sandbox could be counted on to wake quickly, and just as it is.
func (m *Manager) maySleep(running *instance) bool {
	record := running.record()
	settings := record.Settings
	switch {
	case !m.config.Runtimes.SavesMemory(record), m.node.CheckLease() != nil:
		return false
	case settings.AutoPauseFilesOnly: // Its pause at the deadline would have to drop the memory.
		return false
	case record.Emulated && settings.Trust.ForbidEmulation: // It would get no other machine.
		return false
	case len(settings.Volumes) > 0, running.machine.HasReservedDisk(): // Others could take the disk that is set aside.
		return false
	}
	usage, err := running.machine.Usage()
	bytes := usage.Alone() + running.metrics.last().Disk
	return err == nil && bytes <= maxSleepBytes && m.config.Host.HasDiskToSpare(record.Spec, bytes)
}

// sleep skips a sandbox that has had a request since that time, or is being changed.
func (m *Manager) sleep(running *instance, lastRequest time.Time) error {
	if err := m.sleepSlots.Acquire(m.ctx, 1); err != nil {
		return err
	}
	defer m.sleepSlots.Release(1)
	// The image and the binary may be large, so they are uploaded while requests can still enter.
	spec := running.record().Spec
	spec.Snapshot = running.machine.DescribeSnapshot("", true)
	if err := m.config.Artifacts.Upload(m.ctx, spec); err != nil {
		return err
	}
	unlock, ok := running.tryLock()
	if !ok {
		return nil
	}
	defer unlock()
	// The sandboxes ahead of it may have taken the disk.
	if !m.maySleep(running) {
		return nil
	}
	slept, err := m.pauseUnlessRequested(running, lastRequest, model.Suspended,
		infoEvent(eventSlept, "Asleep until its next request, since it has no process"))
	if slept {
		metrics.IdleAction("sleep")
	}
	return err
}

// setSleeperLocked makes sleepers agree with a record. Left is the instance that the sandbox had until now, if any.
func (m *Manager) setSleeperLocked(record model.Sandbox, left *instance) {
	past := new(history)
	if left != nil {
		past = left.metrics
	}
	if old := m.sleepers[record.ID]; old != nil {
		old.deadline.Stop()
		past = old.metrics
		delete(m.sleepers, record.ID)
	}
	if record.Asleep {
		project, id := record.Project, record.ID
		deadline := time.AfterFunc(time.Until(record.DueAt()), func() { m.handleSleeperDeadline(project, id) })
		m.sleepers[id] = &sleeper{deadline, past}
	}
}

// sleeper returns nil unless the sandbox is asleep on this host.
func (m *Manager) sleeper(id string) *sleeper {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.sleepers[id]
}

func (m *Manager) handleSleeperDeadline(project, id string) {
	err := m.change(m.ctx, project, id, func(record model.Sandbox, _ *instance) (err error) {
		if record.Asleep {
			record, err = m.applyDeadline(m.ctx, record)
		}
		if err == nil && record.Asleep { // The clock has been set back.
			m.setInstance(record, nil)
		}
		return err
	})
	if asleep := m.sleeper(id); err != nil && asleep != nil && m.ctx.Err() == nil {
		slog.Error("cannot attend to a sandbox; will try again", "sandbox", id, "error", err)
		asleep.deadline.Reset(retryInterval)
	}
}
