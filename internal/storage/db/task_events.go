package db

import (
	"context"
	"database/sql"
)

// TaskEvents is a range of a task's events, whose ids go from First to Last.
type TaskEvents struct {
	First, Last int64
	// Lines has one event per line. It is nil if the events have moved to a blob.
	Lines []byte
}

// putTaskEvents stores a range, unless it is empty, in place of the ranges that it covers.
func putTaskEvents(tx txn, taskID string, events TaskEvents) error {
	if events.Last == 0 {
		return nil
	}
	err := tx.exec(`DELETE FROM task_events WHERE task_id = $1 AND last_id >= $2`, taskID, events.First)
	if err == nil {
		err = tx.exec(`INSERT INTO task_events (task_id, first_id, last_id, lines) VALUES ($1, $2, $3, nullif($4, ''))`,
			taskID, events.First, events.Last, string(events.Lines))
	}
	return err
}

// TaskEventsAfter lists, in order, the ranges that hold events after the one with that id.
func (s *Store) TaskEventsAfter(ctx context.Context, taskID string, after int64) ([]TaskEvents, error) {
	return queryAll(ctx, s, func(rows *sql.Rows, events *TaskEvents) error {
		return rows.Scan(&events.First, &events.Last, &events.Lines)
	}, `SELECT first_id, last_id, lines FROM task_events WHERE task_id = $1 AND last_id > $2 ORDER BY last_id`, taskID, after)
}
