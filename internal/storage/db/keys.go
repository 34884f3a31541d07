package db

import (
	"context"
	"database/sql"
	"strings"
	"time"

	"cubby/internal/model"
)

// PutKey stores a key's hash, replacing the project's key of that name.
func (s *Store) PutKey(ctx context.Context, key model.Key, hash string) error {
	return s.exec(ctx, `INSERT INTO api_keys (project, name, hash, admin, created_at) VALUES ($1, $2, $3, $4, $5)
		ON CONFLICT (project, name) DO UPDATE SET hash = excluded.hash, admin = excluded.admin`,
		key.Project, key.Name, hash, key.Admin, time.Now().UnixMicro())
}

// AddKey stores a new key's hash, or returns ErrNameTaken.
func (s *Store) AddKey(ctx context.Context, key model.Key, hash string) error {
	err := s.changeRow(ctx, `INSERT INTO api_keys (project, name, hash, admin, profiles, created_at)
		VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (project, name) DO NOTHING`,
		key.Project, key.Name, hash, key.Admin, strings.Join(key.Profiles, " "), key.CreatedAt.UnixMicro())
	return notFoundAs(err, ErrNameTaken)
}

// RevokeKey disables a key. Its name stays taken.
func (s *Store) RevokeKey(ctx context.Context, project, name string) error {
	return s.changeRow(ctx, `UPDATE api_keys SET revoked_at = $1 WHERE project = $2 AND name = $3 AND revoked_at IS NULL`,
		time.Now().UnixMicro(), project, name)
}

const selectKeys = `SELECT project, name, admin, profiles, created_at FROM api_keys WHERE revoked_at IS NULL AND `

func scanKey(rows *sql.Rows, key *model.Key) error {
	var profiles string
	err := rows.Scan(&key.Project, &key.Name, &key.Admin, &profiles, asTime{&key.CreatedAt})
	key.Profiles = strings.Fields(profiles)
	return err
}

// KeyByHash finds a key that is not revoked.
func (s *Store) KeyByHash(ctx context.Context, hash string) (model.Key, error) {
	return queryOne(ctx, s, scanKey, selectKeys+`hash = $1`, hash)
}

// Keys lists a project's keys that are not revoked, by name.
func (s *Store) Keys(ctx context.Context, project string) ([]model.Key, error) {
	return queryAll(ctx, s, scanKey, selectKeys+`project = $1 ORDER BY name`, project)
}

// KeyByName finds a key that is not revoked.
func (s *Store) KeyByName(ctx context.Context, project, name string) (model.Key, error) {
	return queryOne(ctx, s, scanKey, selectKeys+`project = $1 AND name = $2`, project, name)
}
