package sandbox

import (
	"context"
	"fmt"
	"time"

	"cubby/internal/model"
	"cubby/internal/storage/db"
	"cubby/internal/util/apierr"
)

const (
	keyResult = "%s %q %q %d %d"
	// placingTime is the longest that another node is taken to need from reserving a key to recording its sandbox.
	placingTime = time.Minute
)

func keyFor(request CreateRequest, record model.Sandbox) db.IdempotencyKey {
	return db.IdempotencyKey{
		Project: request.Project, Name: "create:" + request.IdempotencyKey, RequestHash: request.RequestHash,
		Result: fmt.Sprintf(keyResult, record.ID, record.TemplateID, record.Alias, record.Spec.Size.CPUs, record.Spec.Size.MemoryMB),
	}
}

// reserveKey ties a key to its new sandbox, or finds the sandbox that it is tied to.
func (m *Manager) reserveKey(ctx context.Context, key db.IdempotencyKey) (first model.Sandbox, repeated bool, err error) {
	for {
		stored, err := m.Store.ReserveKey(ctx, key)
		if err != nil || stored == key {
			return first, false, err
		}
		size := &first.Spec.Size
		if _, err := fmt.Sscanf(stored.Result, keyResult, &first.ID, &first.TemplateID, &first.Alias, &size.CPUs, &size.MemoryMB); err != nil {
			return first, false, err
		}
		underWay := m.locks.isHeld(first.ID)
		if m.Cluster != nil && !underWay {
			if underWay, err = m.Store.KeyMayBeInUse(ctx, key, first.ID, now().Add(-placingTime)); err != nil {
				return first, false, err
			}
		}
		// A log starts with the acknowledged create, and outlives the key.
		log, err := m.Store.Events(ctx, key.Project, first.ID, time.Unix(0, 0), 1)
		switch {
		case err != nil:
			return first, false, err
		case len(log) == 0 && !underWay:
			// The first request failed or was cut short by a crash, and made nothing.
			if err := m.Store.ReleaseKey(ctx, stored); err != nil {
				return first, false, err
			}
		case stored.RequestHash != key.RequestHash:
			return first, false, apierr.New(apierr.Conflict, "this Idempotency-Key was used with a different request").WithCode("idempotency_request_mismatch")
		case len(log) == 0:
			return first, false, apierr.New(apierr.Conflict, "the first request with this Idempotency-Key is still under way; try again shortly").WithCode("idempotency_in_progress")
		default:
			return first, true, nil
		}
	}
}
