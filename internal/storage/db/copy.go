package db

import (
	"context"
	"database/sql"
	"errors"
)

var errNotSQLite = errors.New("only an SQLite database can be copied to a file")

// CopyTo writes a consistent copy of the database to a new file. It blocks no writer.
func (s *Store) CopyTo(ctx context.Context, path string) error {
	file, ok := s.engine.(*sqliteFile)
	if !ok {
		return errNotSQLite
	}
	// The readers are query-only, and so cannot write even to another file.
	db, err := sql.Open("sqlite", file.source)
	if err != nil {
		return err
	}
	_, err = db.ExecContext(ctx, `VACUUM INTO $1`, path)
	return errors.Join(err, db.Close())
}

// CloseCopy checkpoints a copy into its main file and closes it. Close would not report a failed checkpoint.
func (s *Store) CloseCopy(ctx context.Context) error {
	file, ok := s.engine.(*sqliteFile)
	if !ok {
		return errNotSQLite
	}
	_, err := file.writer.ExecContext(ctx, `PRAGMA wal_checkpoint(TRUNCATE)`)
	return errors.Join(err, s.Close())
}

// CopyTasksTo updates tasks in a copy to their current state, with their output and their webhooks.
func (s *Store) CopyTasksTo(ctx context.Context, copied *Store, ids []string) (err error) {
	from, fromFile := s.engine.(*sqliteFile)
	to, toFile := copied.engine.(*sqliteFile)
	if !fromFile || !toFile {
		return errNotSQLite
	}
	// The writer has one connection, so the ATTACH also applies to the transaction.
	if _, err := to.writer.ExecContext(ctx, `ATTACH $1 AS original`, from.source); err != nil {
		return err
	}
	defer func() {
		_, detachErr := to.writer.ExecContext(ctx, `DETACH original`)
		err = errors.Join(err, detachErr)
	}()
	return copied.writeLazily(ctx, func(tx txn) error {
		for _, id := range ids {
			for _, statement := range []string{
				`DELETE FROM main.tasks WHERE id = $1`,
				`INSERT INTO main.tasks SELECT * FROM original.tasks WHERE id = $1`,
				`INSERT INTO main.task_inputs SELECT * FROM original.task_inputs WHERE task_id = $1`,
				`INSERT INTO main.task_events SELECT * FROM original.task_events WHERE task_id = $1`,
				`INSERT INTO main.river_job (kind, args, max_attempts) SELECT kind, args, max_attempts FROM original.river_job
					WHERE finalized_at IS NULL AND args ->> 'subject' = $1`,
			} {
				if err := tx.exec(statement, id); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

// FileNeed names the files that a sandbox or a template build needs. Owner describes the sandbox or build for users.
type FileNeed struct{ Owner, Image, Snapshot, Binary string }

// FileNeeds lists the files that each sandbox and template build needs, in all projects.
func (s *Store) FileNeeds(ctx context.Context) ([]FileNeed, error) {
	return queryAll(ctx, s, func(rows *sql.Rows, need *FileNeed) error {
		return rows.Scan(&need.Owner, &need.Image, &need.Snapshot, &need.Binary)
	}, `SELECT 'sandbox ' || id, image, snapshot_id, binary_digest FROM sandboxes
		UNION ALL SELECT 'template ' || t.name || ' of project ' || t.project, b.image, b.snapshot_id, b.binary_digest
		FROM builds b JOIN templates t ON t.id = b.template_id`)
}
