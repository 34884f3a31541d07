package sandbox

import (
	"context"
	"errors"
	"time"

	"cubby/internal/model"
	"cubby/internal/storage/db"
	"cubby/internal/util/apierr"
	"cubby/internal/util/crashpoint"
)

type EndReason int

const (
	// Killed is at a client's request.
	Killed EndReason = iota
	// Discarded is by a cleanup policy.
	Discarded
	// Orphaned is for a sandbox whose creator, another sandbox, has ended.
	Orphaned
	// RetentionOver is for a paused sandbox. It does nothing to one that has been resumed meanwhile.
	RetentionOver
)

func (m *Manager) Kill(ctx context.Context, project, id string) error {
	return m.End(ctx, project, id, Killed)
}

// End ends a sandbox in any state, with the reason in its log.
func (m *Manager) End(ctx context.Context, project, id string, reason EndReason) error {
	err := m.change(ctx, project, id, func(record model.Sandbox, running *instance) error {
		if running != nil {
			running.dispose = running.machine.Kill
			defer func() { running.dispose = running.machine.Remove }()
		}
		switch reason {
		case Discarded:
			return m.end(ctx, record, infoEvent("cleaned", "Destroyed by its cleanup policy"))
		case Orphaned:
			return m.end(ctx, record, infoEvent("killed", "Killed, since the sandbox that made it has ended"))
		case RetentionOver:
			if at := record.ExpiresAt(); at == nil || at.After(model.Now()) {
				return nil
			}
			return m.end(ctx, record, infoEvent("expired", "Deleted at the end of its retention"))
		}
		return m.end(ctx, record, infoEvent("killed", "Killed"))
	})
	if errors.Is(err, db.ErrDamaged) && (reason == Killed || reason == Discarded) {
		return m.killDamaged(ctx, project, id)
	}
	return err
}

// killDamaged ends a sandbox whose record cannot be decoded, going by the record's plain columns.
func (m *Manager) killDamaged(ctx context.Context, project, id string) error {
	unlock, err := m.lock(ctx, id)
	if err != nil {
		return err
	}
	defer unlock()
	record, err := m.Get(ctx, project, id)
	if db.IgnoreDamage(err) == nil && m.inCluster() {
		record, err = m.claim(ctx, record)
	}
	if errors.Is(err, db.ErrDamaged) {
		err = m.checkOwner(record)
	}
	if err != nil {
		return err
	}
	return m.end(ctx, record, infoEvent("killed", "Killed, with a damaged record"))
}

// end deletes a sandbox's record, and then its machine or snapshot. It needs the sandbox's lock.
func (m *Manager) end(ctx context.Context, record model.Sandbox, event model.Event) error {
	snapshotID := record.Spec.Snapshot.ID
	err := m.config.DB.DeleteSandbox(ctx, record, event)
	if apierr.Is(err, apierr.NoSpace) {
		// Killing is how a user frees the disk, so it cannot wait for room there.
		if running := m.instance(record.ID); running != nil {
			running.dispose = running.machine.Remove
		}
		m.forget(record.ID)
		m.config.Standby.Evict(snapshotID)
		m.config.Snapshots.Remove(snapshotID)
		if err = m.config.DB.DeleteSandbox(ctx, record, event); err != nil {
			// Nothing else would delete a record that has lost its machine.
			time.AfterFunc(retryInterval, func() {
				_ = m.change(m.ctx, record.Project, record.ID, func(record model.Sandbox, _ *instance) error {
					return m.end(m.ctx, record, event)
				})
			})
		}
	}
	if err != nil {
		return err
	}
	crashpoint.Reach("end", "committed")
	m.forget(record.ID)
	m.removeSnapshot(snapshotID)
	if record.Settings.Trust.CallsAPI {
		m.orphansLikely.Store(true)
		m.ReconcileSoon()
	}
	return nil
}

// handleDeadline kills or pauses a sandbox, as its owner chose, unless use has moved its due time.
func (m *Manager) handleDeadline(running *instance) error {
	if running.record().Settings.IdleTimeout > 0 {
		running.metrics.refresh(func() { m.sampleLocked(m.ctx, running, false) })
	}
	record := m.withUse(running)
	if left := time.Until(record.DueAt()); left > 0 {
		if record.LastUsed.After(running.record().LastUsed) {
			return m.update(m.ctx, record, running)
		}
		running.deadline.Reset(left)
		return nil
	}
	if record.IdlesFirst() && !record.Settings.Trust.Over(model.Now()) {
		return m.pauseIdle(running, record)
	}
	if !record.Settings.AutoPause || record.Settings.Trust.Over(model.Now()) {
		return m.end(m.ctx, record, infoEvent("expired", "Killed at its deadline"))
	}
	// If this fails the sandbox runs on past its deadline, which loses nothing.
	return m.autoPause(m.ctx, running, autoSave{
		to: model.Paused, message: "Paused at its deadline", filesOnly: record.Settings.AutoPauseFilesOnly,
		lastChance: time.Since(record.RunningSince) >= m.config.MaxLifetime,
	})
}
