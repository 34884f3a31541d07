package sandbox

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"cubby/internal/model"
)

const (
	tidyInterval = time.Minute
	// historyLife is how long the log of an ended sandbox, and an idempotency key, are kept.
	historyLife = 24 * time.Hour
	// layerCacheLife is how long an image that only speeds up builds is kept unused.
	layerCacheLife = 14 * 24 * time.Hour
)

// CollectSoon says that some storage may have lost its last reference.
func (m *Manager) CollectSoon() {
	select {
	case m.collectSoon <- struct{}{}:
	default:
	}
}

// tidy removes, for as long as the manager runs, whatever nothing refers to.
func (m *Manager) tidy() {
	ticker := time.NewTicker(tidyInterval)
	defer ticker.Stop()
	// What only age makes rubbish is not looked for when something has just lost its last reference.
	for onSchedule := true; ; {
		err := errors.Join(m.removeStrayMachines(), m.undoBrokenStarts())
		isLeader := m.Cluster.IsLeader()
		if m.orphansLikely.Swap(false) || isLeader {
			err = errors.Join(err, m.endOrphans())
		}
		if isLeader && onSchedule {
			err = errors.Join(err, m.endExpiredPauses(), m.Store.Prune(m.ctx, now().Add(-historyLife)))
		}
		if isLeader {
			err = errors.Join(err, m.Depot.Collect(m.ctx))
		}
		err = errors.Join(err, m.collect())
		if err != nil && m.ctx.Err() == nil {
			slog.Error("cannot tidy up; will try again", "error", err)
		}
		select {
		case <-ticker.C:
			onSchedule = true
		case <-m.collectSoon:
			onSchedule = false
		case <-m.ctx.Done():
			return
		}
	}
}

func (m *Manager) collect() error {
	inUse, err := m.Vault.Collect(m.wanted)
	if inUse == nil {
		return err
	}
	return errors.Join(err, m.Images.Collect(inUse, layerCacheLife, m.Vault.UnlessPinned))
}

func (m *Manager) endExpiredPauses() error {
	expired, err := m.Store.ExpiredSandboxIDs(m.ctx, now())
	for _, id := range expired {
		record, findErr := m.Find(m.ctx, id)
		if findErr != nil {
			continue
		}
		err = errors.Join(err, m.tell(m.ctx, order{Verb: toExpire, Project: record.Project, ID: id}))
	}
	return err
}

func (m *Manager) endIfExpired(ctx context.Context, record model.Sandbox) error {
	if at := record.ExpiresAt(); at == nil || at.After(now()) {
		return nil
	}
	return m.end(ctx, record, info("expired", "Deleted at the end of its retention"))
}
