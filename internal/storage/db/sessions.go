package db

import (
	"context"
	"database/sql"

	"cubby/internal/model"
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
	return s.execLazily(ctx, `INSERT INTO execute_sessions (project, owner, name, sandbox_id, profile, template)
		VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT (project, owner, name)
		DO UPDATE SET sandbox_id = excluded.sandbox_id, profile = excluded.profile, template = excluded.template`,
		session.Project, session.Owner, session.Name, session.SandboxID, session.Profile, session.Template)
}

// ExecuteSession finds a session that has a sandbox.
func (s *Store) ExecuteSession(ctx context.Context, key ExecuteSessionKey) (ExecuteSession, error) {
	return queryOne(ctx, s, func(rows *sql.Rows, session *ExecuteSession) error {
		session.ExecuteSessionKey = key
		return rows.Scan(&session.SandboxID, &session.Profile, &session.Template)
	}, `SELECT sandbox_id, profile, template FROM execute_sessions WHERE project = $1 AND owner = $2 AND name = $3`,
		key.Project, key.Owner, key.Name)
}

// TaskSession maps one owner's session name to the sandbox that its tasks share.
type TaskSession struct {
	Project, Owner, Name string
	SandboxID            string
	// Used says that the sandbox has existed.
	Used  bool
	Place model.TaskPlace
}

// TaskSession returns a session, or ErrNotFound.
func (s *Store) TaskSession(ctx context.Context, project, owner, name string) (TaskSession, error) {
	return queryOne(ctx, s, func(rows *sql.Rows, session *TaskSession) error {
		session.Project, session.Owner, session.Name = project, owner, name
		var place string
		if err := rows.Scan(&session.SandboxID, &session.Used, &place); err != nil {
			return err
		}
		return s.decryptJSON(sessionPlace, place, &session.Place, project, owner, name)
	}, `SELECT sandbox_id, used, place FROM task_sessions WHERE project = $1 AND owner = $2 AND name = $3`, project, owner, name)
}

func updateTaskSession(tx txn, session TaskSession) error {
	return tx.exec(`UPDATE task_sessions SET sandbox_id = $4, used = $5 WHERE project = $1 AND owner = $2 AND name = $3`,
		session.Project, session.Owner, session.Name, session.SandboxID, session.Used)
}

// DeleteTaskSession deletes a session's row, and leaves its sandbox and tasks alone.
func (s *Store) DeleteTaskSession(ctx context.Context, session TaskSession) error {
	return s.exec(ctx, `DELETE FROM task_sessions WHERE project = $1 AND owner = $2 AND name = $3`,
		session.Project, session.Owner, session.Name)
}

// PruneTaskSessions deletes the sessions that have neither a sandbox nor a task.
func (s *Store) PruneTaskSessions(ctx context.Context) error {
	return s.exec(ctx, `DELETE FROM task_sessions WHERE (project, owner, name) IN (
		SELECT project, owner, name FROM task_sessions WHERE NOT EXISTS (SELECT 1 FROM sandboxes WHERE id = sandbox_id)
		EXCEPT SELECT project, owner, session FROM tasks WHERE session <> '')`)
}
