package db

import (
	"context"

	"cubby/internal/model"
)

// OrphanedSandboxes lists, for every project, those that were made by a sandbox which has ended.
func (s *Store) OrphanedSandboxes(ctx context.Context) ([]model.Sandbox, error) {
	return queryAll(ctx, s, s.scanSandbox, selectSandboxes+` AS made
		WHERE creator LIKE 'sandbox:%' AND NOT EXISTS (SELECT 1 FROM sandboxes WHERE id = substr(made.creator, 9))`)
}

// CreatorInLog gives who made a sandbox, for as long as its log is kept.
func (s *Store) CreatorInLog(ctx context.Context, project, sandboxID string) (string, error) {
	return queryOne(ctx, s, scanValue[string], `SELECT creator FROM sandbox_events WHERE sandbox_id = $1 AND project = $2 ORDER BY at LIMIT 1`, sandboxID, project)
}
