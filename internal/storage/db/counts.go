package db

import (
	"context"
	"database/sql"
)

// Counts holds, over all projects, the number of sandboxes by state and of unfinished tasks by status.
type Counts struct{ Sandboxes, Tasks map[string]int }

// Counts counts sandboxes and unfinished tasks in one query.
func (s *Store) Counts(ctx context.Context) (Counts, error) {
	counts := map[string]map[string]int{"sandbox": {}, "task": {}}
	_, err := queryAll(ctx, s, func(rows *sql.Rows) (count int, err error) {
		var kind, state string
		if err = rows.Scan(&kind, &state, &count); err == nil {
			counts[kind][state] = count
		}
		return count, err
	}, `SELECT 'sandbox', state, count(*) FROM sandboxes GROUP BY state
		UNION ALL SELECT 'task', status, count(*) FROM tasks WHERE ended_at IS NULL GROUP BY status`)
	return Counts{Sandboxes: counts["sandbox"], Tasks: counts["task"]}, err
}
