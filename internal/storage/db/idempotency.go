package db

import (
	"context"
	"errors"
	"time"
)

// IdempotencyKey ties a request to its first outcome.
type IdempotencyKey struct {
	Project, Name string
	RequestHash   string
	// Result names what the request makes. It is written with the key, before the work.
	Result string
}

// ReserveKey stores the key unless the project has one of that name, and
// returns whichever is stored.
func (s *Store) ReserveKey(ctx context.Context, key IdempotencyKey) (stored IdempotencyKey, err error) {
	stored = key
	err = s.writeLazily(ctx, func(tx txn) error {
		err := tx.exec(`INSERT INTO idempotency_keys (project, name, request_hash, result, created_at)
			VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING`,
			key.Project, key.Name, s.encrypt(createHash, key.RequestHash, key.Project, key.Name),
			key.Result, time.Now().UnixMicro())
		return errors.Join(err, tx.QueryRow(`SELECT request_hash, result FROM idempotency_keys WHERE project = $1 AND name = $2`,
			key.Project, key.Name).Scan(&stored.RequestHash, &stored.Result))
	})
	if err == nil {
		stored.RequestHash, err = s.decrypt(createHash, stored.RequestHash, key.Project, key.Name)
	}
	return stored, err
}

// ReleaseKey deletes a key whose request made nothing, unless another request has reserved it since.
func (s *Store) ReleaseKey(ctx context.Context, key IdempotencyKey) error {
	return s.execLazily(ctx, `DELETE FROM idempotency_keys WHERE project = $1 AND name = $2 AND result = $3`,
		key.Project, key.Name, key.Result)
}

// KeyMayBeInUse reports whether the key was reserved after a time, or the sandbox that it is tied to is being started.
func (s *Store) KeyMayBeInUse(ctx context.Context, key IdempotencyKey, sandboxID string, after time.Time) (bool, error) {
	return queryOne(ctx, s, scanValue[bool], `SELECT
		EXISTS (SELECT 1 FROM idempotency_keys WHERE project = $1 AND name = $2 AND created_at > $3)
		OR EXISTS (SELECT 1 FROM sandboxes WHERE id = $4)`, key.Project, key.Name, after.UnixMicro(), sandboxID)
}
