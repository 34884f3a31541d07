package db

import (
	"context"
	"database/sql"
)

// ExecuteSessionKey names a session of one-call execute. Owner is the caller's id.
type ExecuteSessionKey struct{ Project, Owner, Name string }

// ExecuteSession maps a session name to a sandbox. The row is deleted with the sandbox.
type ExecuteSession struct {
	ExecuteSessionKey
	SandboxID string
	// Profile and Template are as the call that made the sandbox named them.
	Profile, Template string
}

// PutExecuteSession gives a session a sandbox, in place of any that it had.
func (s *Store) PutExecuteSession(ctx context.Context, session ExecuteSession) error {
	return s.writeLazily(ctx, func(tx txn) error {
		_, err := tx.Exec(`INSERT INTO execute_sessions (project, owner, name, sandbox_id, profile, template)
			VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (project, owner, name)
			DO UPDATE SET sandbox_id = excluded.sandbox_id, profile = excluded.profile, template = excluded.template`,
			session.Project, session.Owner, session.Name, session.SandboxID, session.Profile, session.Template)
		return err
	})
}

// ExecuteSession finds a session that has a sandbox.
func (s *Store) ExecuteSession(ctx context.Context, key ExecuteSessionKey) (ExecuteSession, error) {
	return queryOne(ctx, s, func(rows *sql.Rows) (ExecuteSession, error) {
		session := ExecuteSession{ExecuteSessionKey: key}
		err := rows.Scan(&session.SandboxID, &session.Profile, &session.Template)
		return session, err
	}, `SELECT sandbox_id, profile, template FROM execute_sessions WHERE project = $1 AND owner = $2 AND name = $3`,
		key.Project, key.Owner, key.Name)
}
