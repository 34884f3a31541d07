package db

import (
	"context"
	"database/sql"
	"errors"
	"slices"

	"modernc.org/sqlite"
	sqlitelib "modernc.org/sqlite/lib"
)

// SandboxOwners lists every sandbox as its project and its id.
func (s *Store) SandboxOwners(ctx context.Context) ([][2]string, error) {
	return queryAll(ctx, s, scanPair, `SELECT project, id FROM sandboxes ORDER BY project, id`)
}

// BuildOwners lists every build, of a template or a snapshot, as its project and its id.
func (s *Store) BuildOwners(ctx context.Context) ([][2]string, error) {
	return queryAll(ctx, s, scanPair, `SELECT t.project, b.id FROM builds b JOIN templates t ON t.id = b.template_id
		ORDER BY t.project, t.name, b.created_at`)
}

// VolumeOwners lists every volume as its project and its name.
func (s *Store) VolumeOwners(ctx context.Context) ([][2]string, error) {
	return queryAll(ctx, s, scanPair, `SELECT project, name FROM volumes ORDER BY project, name`)
}

// Flaws returns the findings of SQLite's integrity check. For PostgreSQL it returns errors.ErrUnsupported.
func (s *Store) Flaws(ctx context.Context) ([]string, error) {
	file, ok := s.engine.(*sqliteFile)
	if !ok {
		return nil, errors.ErrUnsupported
	}
	// A connection that is in use would answer from the pages that it has cached.
	db, err := sql.Open("sqlite", file.source+"&_pragma=query_only(ON)")
	if err != nil {
		return nil, err
	}
	defer db.Close()
	flaws, err := collect(executor{ctx, db}, scanValue[string], `PRAGMA integrity_check(10)`)
	damageCodes := []int{sqlitelib.SQLITE_CORRUPT, sqlitelib.SQLITE_NOTADB, sqlitelib.SQLITE_IOERR}
	if failed, ok := errors.AsType[*sqlite.Error](err); ok && slices.Contains(damageCodes, failed.Code()&0xff) {
		return append(flaws, err.Error()), nil
	}
	if slices.Equal(flaws, []string{"ok"}) {
		return nil, err
	}
	return flaws, err
}

// TaskOwners lists every task as its project and its id.
func (s *Store) TaskOwners(ctx context.Context) ([][2]string, error) {
	return queryAll(ctx, s, scanPair, `SELECT project, id FROM tasks`)
}

// Counts holds, over all projects, the number of sandboxes by state and of unfinished tasks by status.
type Counts struct{ Sandboxes, Tasks map[string]int }

// Counts counts sandboxes and unfinished tasks in one query.
func (s *Store) Counts(ctx context.Context) (Counts, error) {
	counts := map[string]map[string]int{"sandbox": {}, "task": {}}
	_, err := queryAll(ctx, s, func(rows *sql.Rows, count *int) error {
		var kind, state string
		err := rows.Scan(&kind, &state, count)
		if err == nil {
			counts[kind][state] = *count
		}
		return err
	}, `SELECT 'sandbox', CASE WHEN state = 'suspended' AND expires_at IS NOT NULL THEN 'asleep' ELSE state END, count(*)
		FROM sandboxes GROUP BY 2
		UNION ALL SELECT 'task', status, count(*) FROM tasks WHERE ended_at IS NULL GROUP BY status`)
	return Counts{Sandboxes: counts["sandbox"], Tasks: counts["task"]}, err
}
