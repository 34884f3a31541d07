package sandbox

import (
	"context"
	"errors"
	"time"

	"cubby/internal/model"
	"cubby/internal/storage/db"
	"cubby/internal/util/apierr"
	"cubby/internal/util/ids"
)

// NotFound is also the answer for a sandbox that the caller may not see.
func NotFound(id string) error {
	return apierr.New(apierr.NotFound, "sandbox %.64q was not found; if it has ended, `cubby sandbox logs` says why for a day", id)
}

// Find gives the record of a sandbox in any project, for a caller that checks its tokens.
func (m *Manager) Find(ctx context.Context, id string) (model.Sandbox, error) {
	if running := m.findLive(id); running != nil {
		return running.record(), nil
	}
	if !ids.Valid(id) {
		return model.Sandbox{}, NotFound(id)
	}
	record, err := m.Store.Sandbox(ctx, id)
	if errors.Is(err, db.ErrNotFound) || err == nil && record.State == model.Starting {
		return model.Sandbox{}, NotFound(id)
	}
	return record, err
}

// Get gives the record of a project's sandbox.
func (m *Manager) Get(ctx context.Context, project, id string) (model.Sandbox, error) {
	record, err := m.Find(ctx, id)
	if db.IgnoreDamage(err) == nil && record.Project != project {
		return model.Sandbox{}, NotFound(id)
	}
	return record, err
}

// Logs lists what happened to a sandbox, which may have ended.
func (m *Manager) Logs(ctx context.Context, project, id string, from time.Time, limit int) ([]model.Event, error) {
	missing := apierr.New(apierr.NotFound, "sandbox %.64q was not found, or ended more than a day ago; `cubby sandbox list` shows the others", id)
	if !ids.Valid(id) {
		return nil, missing
	}
	first, err := m.Store.Events(ctx, project, id, time.Unix(0, 0), 1)
	if err == nil && len(first) == 0 {
		err = missing
	}
	if err != nil {
		return nil, err
	}
	return m.Store.Events(ctx, project, id, from, limit)
}
