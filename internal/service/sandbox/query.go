package sandbox

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"cubby/internal/model"
	"cubby/internal/storage/db"
	"cubby/internal/util/apierr"
	"cubby/internal/util/ids"
)

// NotFound is also the error for a sandbox that the caller may not see.
func NotFound(id string) error {
	return apierr.New(apierr.NotFound,
		"sandbox %.64q was not found; if it has ended, `cubby sandbox logs` says why for a day", id)
}

// Find returns the record of a sandbox in any project, for a caller that checks its tokens.
func (m *Manager) Find(ctx context.Context, id string) (model.Sandbox, error) {
	if running := m.instance(id); running != nil {
		return running.record(), nil
	}
	if !ids.Valid(id) {
		return model.Sandbox{}, NotFound(id)
	}
	record, err := m.config.DB.Sandbox(ctx, id)
	if errors.Is(err, db.ErrNotFound) || err == nil && record.State == model.Starting {
		return model.Sandbox{}, NotFound(id)
	}
	return record, err
}

func (m *Manager) Get(ctx context.Context, project, id string) (model.Sandbox, error) {
	record, err := m.Find(ctx, id)
	if db.IgnoreDamage(err) == nil && record.Project != project {
		return model.Sandbox{}, NotFound(id)
	}
	return record, err
}

func (m *Manager) Logs(ctx context.Context, project, id string, from time.Time, limit int) ([]model.Event, error) {
	missing := apierr.New(apierr.NotFound,
		"sandbox %.64q was not found, or ended more than a day ago; `cubby sandbox list` shows the others", id)
	if !ids.Valid(id) {
		return nil, missing
	}
	first, err := m.config.DB.Events(ctx, project, id, time.Unix(0, 0), 1)
	if err == nil && len(first) == 0 {
		err = missing
	}
	if err != nil {
		return nil, err
	}
	return m.config.DB.Events(ctx, project, id, from, limit)
}

// Running lists the sandboxes that have a machine on this host.
func (m *Manager) Running() (records []model.Sandbox) {
	for _, running := range m.instances() {
		records = append(records, running.record())
	}
	return records
}

func (m *Manager) CountRunning() int {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return len(m.running)
}

// Reachable lists the ids of this host's sandboxes that Enter could serve.
func (m *Manager) Reachable() []string {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return slices.AppendSeq(slices.Collect(maps.Keys(m.running)), maps.Keys(m.wakesOnTraffic))
}

func (m *Manager) IsRunning(id string) bool {
	m.mu.RLock()
	running := m.running[id]
	_, suspended := m.suspended[id]
	m.mu.RUnlock()
	switch {
	case running != nil:
		return !running.machine.HasStopped()
	case !m.inCluster():
		return suspended
	}
	// If the database cannot be reached, the sandbox may well be running on another node.
	record, err := m.Find(m.ctx, id)
	return !apierr.Is(err, apierr.NotFound) && record.State != model.Paused
}

func (m *Manager) IsInterrupted(id string) bool {
	return m.node.CheckLease() != nil || m.instance(id) == nil && m.IsRunning(id)
}
