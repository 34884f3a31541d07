package store

import (
	"context"
	"database/sql"
	"errors"
)

// Copy is a database's copy in a file of its own, which can be changed without touching the original.
type Copy struct {
	*Store
	original string
}

// CopyTo writes the database, as it is at one moment, to a new file, and opens that. It holds up no writer.
func (s *Store) CopyTo(ctx context.Context, path string) (*Copy, error) {
	file, ok := s.engine.(*sqliteFile)
	if !ok {
		return nil, errors.New("only an SQLite database can be copied to a file")
	}
	// The readers may write nowhere, not even to another file.
	db, err := sql.Open("sqlite", file.source)
	if err != nil {
		return nil, err
	}
	_, err = db.ExecContext(ctx, `VACUUM INTO $1`, path)
	if err := errors.Join(err, db.Close()); err != nil {
		return nil, err
	}
	copied, err := Open(ctx, path)
	if err != nil {
		return nil, err
	}
	return &Copy{copied, file.source}, nil
}

// RefreshTasks gives tasks the state that they have in the original now, with their output and their webhooks.
func (c *Copy) RefreshTasks(ctx context.Context, ids []string) (err error) {
	// The writer is one connection, so this holds for the transaction too.
	writer := c.engine.(*sqliteFile).writer
	if _, err := writer.ExecContext(ctx, `ATTACH $1 AS original`, c.original); err != nil {
		return err
	}
	defer func() {
		_, detachErr := writer.ExecContext(ctx, `DETACH original`)
		err = errors.Join(err, detachErr)
	}()
	return c.writeLazily(ctx, func(tx txn) error {
		for _, id := range ids {
			for _, statement := range []string{
				`DELETE FROM main.tasks WHERE id = $1`,
				`INSERT INTO main.tasks SELECT * FROM original.tasks WHERE id = $1`,
				`INSERT INTO main.task_inputs SELECT * FROM original.task_inputs WHERE task_id = $1`,
				`INSERT INTO main.task_events SELECT * FROM original.task_events WHERE task_id = $1`,
				`INSERT INTO main.river_job (kind, args, max_attempts) SELECT kind, args, max_attempts FROM original.river_job
					WHERE finalized_at IS NULL AND args ->> 'subject' = $1`,
			} {
				if _, err := tx.Exec(statement, id); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

// TaskOwners lists every task as its project and its id.
func (s *Store) TaskOwners(ctx context.Context) ([][2]string, error) {
	return queryAll(ctx, s, scanPair, `SELECT project, id FROM tasks`)
}

// SnapshotOwners lists each snapshot that a record names, as its id and words for what it belongs to.
func (s *Store) SnapshotOwners(ctx context.Context) ([][2]string, error) {
	return queryAll(ctx, s, scanPair, `SELECT snapshot_id, 'sandbox ' || id FROM sandboxes WHERE snapshot_id <> ''
		UNION ALL SELECT b.snapshot_id, 'snapshot ' || t.name || ' of project ' || t.project FROM builds b JOIN templates t ON t.id = b.template_id WHERE b.snapshot_id <> ''`)
}
