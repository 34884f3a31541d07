package db

import (
	"context"
	"database/sql"

	"cubby/internal/model"
)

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
	return queryOne(ctx, s, func(rows *sql.Rows) (TaskSession, error) {
		session := TaskSession{Project: project, Owner: owner, Name: name}
		var place string
		err := rows.Scan(&session.SandboxID, &session.Used, &place)
		if err == nil {
			err = s.decryptJSON(sessionPlace, place, &session.Place, project, owner, name)
		}
		return session, err
	}, `SELECT sandbox_id, used, place FROM task_sessions WHERE project = $1 AND owner = $2 AND name = $3`, project, owner, name)
}

func updateTaskSession(tx txn, session TaskSession) error {
	_, err := tx.Exec(`UPDATE task_sessions SET sandbox_id = $4, used = $5 WHERE project = $1 AND owner = $2 AND name = $3`,
		session.Project, session.Owner, session.Name, session.SandboxID, session.Used)
	return err
}

// DeleteTaskSession deletes a session's row, and leaves its sandbox and tasks alone.
func (s *Store) DeleteTaskSession(ctx context.Context, session TaskSession) error {
	return s.write(ctx, func(tx txn) error {
		_, err := tx.Exec(`DELETE FROM task_sessions WHERE project = $1 AND owner = $2 AND name = $3`,
			session.Project, session.Owner, session.Name)
		return err
	})
}

// PruneTaskSessions deletes the sessions that have neither a sandbox nor a task.
func (s *Store) PruneTaskSessions(ctx context.Context) error {
	return s.write(ctx, func(tx txn) error {
		_, err := tx.Exec(`DELETE FROM task_sessions WHERE (project, owner, name) IN (
			SELECT project, owner, name FROM task_sessions WHERE NOT EXISTS (SELECT 1 FROM sandboxes WHERE id = sandbox_id)
			EXCEPT SELECT project, owner, session FROM tasks WHERE session <> '')`)
		return err
	})
}
