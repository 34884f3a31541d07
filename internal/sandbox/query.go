package sandbox

import (
	"context"
	"errors"
	"time"

	"cubby/internal/fault"
	"cubby/internal/ids"
	"cubby/internal/store"
)

// NotFound is also the answer for a sandbox that the caller may not see.
func NotFound(id string) error {
	return fault.New(fault.NotFound, "sandbox %.64q was not found; if it has ended, `cubby sandbox logs` says why for a day", id)
}

// Find gives the record of a sandbox in any project, for a caller that checks its tokens.
func (m *Manager) Find(ctx context.Context, id string) (store.Sandbox, error) {
	if running := m.findLive(id); running != nil {
		return running.record(), nil
	}
	if !ids.Valid(id) {
		return store.Sandbox{}, NotFound(id)
	}
	record, err := m.Store.Sandbox(ctx, id)
	if errors.Is(err, store.ErrNotFound) || err == nil && record.State == store.Starting {
		return store.Sandbox{}, NotFound(id)
	}
	return record, err
}

// Get gives the record of a project's sandbox.
func (m *Manager) Get(ctx context.Context, project, id string) (store.Sandbox, error) {
	record, err := m.Find(ctx, id)
	if store.IgnoreDamage(err) == nil && record.Project != project {
		return store.Sandbox{}, NotFound(id)
	}
	return record, err
}

// Logs lists what happened to a sandbox, which may have ended.
func (m *Manager) Logs(ctx context.Context, project, id string, from time.Time, limit int) ([]store.Event, error) {
	missing := fault.New(fault.NotFound, "sandbox %.64q was not found, or ended more than a day ago; `cubby sandbox list` shows the others", id)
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
