package sandbox

import (
	"context"
	"time"

	"cubby/internal/model"
	"cubby/internal/util/apierr"
	"cubby/internal/util/crashpoint"
)

// Kill ends a sandbox in any state.
func (m *Manager) Kill(ctx context.Context, project, id string) error {
	return m.tell(ctx, order{Verb: toKill, Project: project, ID: id})
}

// Discard is Kill for a caller in a hurry: when it returns the sandbox is gone
// for every client, and its machine is on its way out.
func (m *Manager) Discard(ctx context.Context, project, id string) error {
	return m.tell(ctx, order{Verb: toDiscard, Project: project, ID: id})
}

func (m *Manager) discard(ctx context.Context, record model.Sandbox, running *live) error {
	if running != nil {
		running.retire = func() { m.workers.Go(running.machine.destroy) }
		defer func() { running.retire = running.machine.destroy }()
	}
	return m.end(ctx, record, info("cleaned", "Destroyed by its cleanup policy"))
}

// end removes a sandbox's record, and then its machine or snapshot.
func (m *Manager) end(ctx context.Context, record model.Sandbox, why model.Event) error {
	gone := model.Sandbox{ID: record.ID}
	err := m.Store.DeleteSandbox(ctx, record, why)
	if apierr.Is(err, apierr.NoSpace) {
		// Killing is how a user frees the disk, so it cannot wait for room there.
		m.replaceLive(gone, nil)
		m.lingerers.evict(record.Spec.Snapshot.ID)
		m.Vault.Remove(record.Spec.Snapshot.ID)
		if err = m.Store.DeleteSandbox(ctx, record, why); err != nil {
			// Nothing else would remove a record that has lost its machine.
			time.AfterFunc(retryInterval, func() {
				_ = m.change(m.ctx, record.Project, record.ID, func(record model.Sandbox, _ *live) error { return m.end(m.ctx, record, why) })
			})
		}
	}
	if err != nil {
		return err
	}
	crashpoint.Reach("end", "committed")
	m.replaceLive(gone, nil)
	m.dropSnapshot(record.Spec.Snapshot.ID)
	if record.Settings.Trust.CallsAPI {
		m.orphansLikely.Store(true)
		m.CollectSoon()
	}
	return nil
}

// SetTimeout moves a running sandbox's deadline to that long from now, or to
// the end of its longest life.
func (m *Manager) SetTimeout(ctx context.Context, project, id string, timeout time.Duration) error {
	if _, err := m.lifetime(&timeout); err != nil {
		return err
	}
	return m.tell(ctx, order{Verb: toSetTimeout, Project: project, ID: id, Timeout: timeout})
}

func (m *Manager) setTimeout(ctx context.Context, record model.Sandbox, running *live, timeout time.Duration) error {
	if record.State == model.Paused {
		return errPaused(record.ID)
	}
	record.EndAt = m.deadline(record, timeout)
	return m.update(ctx, record, running)
}

func (m *Manager) deadline(record model.Sandbox, timeout time.Duration) time.Time {
	from := now()
	return record.Settings.Trust.Bound(from.Add(min(timeout, record.RunningSince.Add(m.MaxLifetime).Sub(from))))
}

// SetRetention says how long a sandbox is kept after each pause. Zero is for ever.
func (m *Manager) SetRetention(ctx context.Context, project, id string, retention time.Duration) error {
	if err := checkRetention(retention); err != nil {
		return err
	}
	return m.change(ctx, project, id, func(record model.Sandbox, running *live) error {
		record.Settings.Retention = retention
		return m.update(ctx, record, running)
	})
}

// expire does what a sandbox's owner chose for its deadline.
func (m *Manager) expire(running *live) error {
	record := running.record()
	if left := time.Until(record.EndAt); left > 0 {
		running.deadline.Reset(left)
		return nil
	}
	if !record.Settings.AutoPause || record.Settings.Trust.Over(now()) {
		return m.end(m.ctx, record, info("expired", "Killed at its deadline"))
	}
	// If this fails it runs on past its deadline, which loses nothing.
	return m.pauseUnasked(m.ctx, running, autoSave{
		state: model.Paused, kind: "paused", story: "Paused at its deadline", filesOnly: record.Settings.AutoPauseFilesOnly,
		lastChance: time.Since(record.RunningSince) >= m.MaxLifetime,
	})
}
