package sandbox

import (
	"errors"
	"log/slog"
	"time"

	"cubby/internal/model"
	"cubby/internal/storage/db"
	"cubby/internal/util/apierr"
)

const (
	reconcileInterval = time.Minute
	// historyTTL is how long the log of an ended sandbox, and an idempotency key, are kept.
	historyTTL = 24 * time.Hour
)

// ReconcileSoon says that the database and the host may disagree, as after an outage of the database.
func (m *Manager) ReconcileSoon() { m.wakeReconciler.Notify() }

// reconcile removes the machines and records that should no longer exist, until the manager closes.
func (m *Manager) reconcile() {
	ticks := time.Tick(reconcileInterval)
	for onSchedule := true; ; {
		err := errors.Join(m.config.Host.RemoveStrays(), m.undoBrokenStarts())
		isLeader := m.node.IsLeader()
		if m.orphansLikely.Swap(false) || isLeader {
			err = errors.Join(err, m.endOrphans())
		}
		// Only time makes these due, and pruning reads every log.
		if isLeader && onSchedule {
			err = errors.Join(err, m.endExpiredPauses(), m.config.DB.Prune(m.ctx, model.Now().Add(-historyTTL)))
		}
		if err != nil && m.ctx.Err() == nil {
			slog.Error("cannot reconcile the sandboxes; will try again", "error", err)
		}
		select {
		case <-ticks:
			onSchedule = true
		case <-m.wakeReconciler:
			onSchedule = false
		case <-m.ctx.Done():
			return
		}
	}
}

func (m *Manager) endExpiredPauses() error {
	expired, err := m.config.DB.ExpiredSandboxIDs(m.ctx, model.Now())
	for _, id := range expired {
		if record, findErr := m.Find(m.ctx, id); findErr == nil {
			err = errors.Join(err, m.node.End(m.ctx, record.Project, id, RetentionOver))
		}
	}
	return err
}

// endOrphans ends the sandboxes that were created by a sandbox which has ended.
func (m *Manager) endOrphans() error {
	orphans, err := m.config.DB.OrphanedSandboxes(m.ctx)
	for _, orphan := range orphans {
		if endErr := m.node.End(m.ctx, orphan.Project, orphan.ID, Orphaned); !apierr.Is(endErr, apierr.NotFound) {
			err = errors.Join(err, endErr)
		}
	}
	return err
}

// undoBrokenStarts gives back the quota of starts that a crash, or an outage of the database, cut short.
func (m *Manager) undoBrokenStarts() error {
	reserved, err := m.config.DB.ReservedSandboxes(m.ctx)
	for _, seen := range reserved {
		if unlock, ok := m.locks.TryLock(seen.ID); ok {
			err = errors.Join(err, m.undoStart(seen))
			unlock()
		}
	}
	return err
}

// undoStart needs the sandbox's lock.
func (m *Manager) undoStart(seen model.Sandbox) error {
	switch record, err := m.config.DB.Sandbox(m.ctx, seen.ID); {
	case errors.Is(err, db.ErrNotFound) || err == nil && record.Node != seen.Node:
		return nil
	case err != nil:
		return err
	case record.State == model.Starting:
		return m.config.DB.DeleteSandbox(m.ctx, record)
	}
	return m.config.DB.CancelRun(m.ctx, seen.ID)
}
