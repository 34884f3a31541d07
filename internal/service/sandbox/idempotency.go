package sandbox

import (
	"context"
	"fmt"
	"time"

	"cubby/internal/model"
	"cubby/internal/service/idempotency"
	"cubby/internal/storage/db"
)

const (
	// keyResult is the stored format of what a repeated create returns.
	keyResult = "%s %q %q %d %d"
	// maxPlacementTime is the longest that another node is assumed to need from reserving a key to recording its sandbox.
	maxPlacementTime = time.Minute
)

func idempotencyKey(request CreateRequest, record model.Sandbox) db.IdempotencyKey {
	size := record.Spec.Size
	return db.IdempotencyKey{
		Project: request.Project, Name: "create:" + request.IdempotencyKey, RequestHash: request.RequestHash,
		Result: fmt.Sprintf(keyResult, record.ID, record.TemplateID, record.Alias, size.CPUs, size.MemoryMB),
	}
}

// reserveKey ties a request's idempotency key to its new sandbox, or finds the sandbox that the key is tied to.
func (m *Manager) reserveKey(ctx context.Context, key db.IdempotencyKey) (_ model.Sandbox, repeated bool, _ error) {
	for {
		stored, err := m.config.DB.ReserveKey(ctx, key)
		if err != nil || stored == key {
			return model.Sandbox{}, false, err
		}
		var first model.Sandbox
		size := &first.Spec.Size
		_, err = fmt.Sscanf(stored.Result, keyResult, &first.ID, &first.TemplateID, &first.Alias, &size.CPUs, &size.MemoryMB)
		if err != nil {
			return model.Sandbox{}, false, err
		}
		succeeded, underWay, err := m.outcomeOfCreate(ctx, key, first.ID)
		if err != nil {
			return model.Sandbox{}, false, err
		}
		if !succeeded && !underWay {
			// The first request failed, or a crash cut it short, and it made nothing.
			if err := m.config.DB.ReleaseKey(ctx, stored); err != nil {
				return model.Sandbox{}, false, err
			}
			continue
		}
		err = idempotency.CheckRepeat(stored.RequestHash, key.RequestHash, succeeded)
		if err != nil {
			return model.Sandbox{}, false, err
		}
		return first, true, nil
	}
}

func (m *Manager) outcomeOfCreate(ctx context.Context, key db.IdempotencyKey, id string) (succeeded, underWay bool, err error) {
	underWay = m.locks.IsHeld(id)
	if m.inCluster() && !underWay {
		if underWay, err = m.config.DB.KeyMayBeInUse(ctx, key, id, model.Now().Add(-maxPlacementTime)); err != nil {
			return false, false, err
		}
	}
	// A log starts with the acknowledged create, and outlives the key.
	log, err := m.config.DB.Events(ctx, key.Project, id, time.Unix(0, 0), 1)
	return len(log) > 0, underWay, err
}

// releaseKey follows a create that has failed in a cluster. Other nodes cannot see that the request
// is over, and would otherwise refuse a retry for maxPlacementTime.
func (m *Manager) releaseKey(ctx context.Context, key db.IdempotencyKey, id string) {
	if inUse, err := m.config.DB.KeyMayBeInUse(ctx, key, id, model.Now()); err == nil && !inUse {
		_ = m.config.DB.ReleaseKey(ctx, key)
	}
}
