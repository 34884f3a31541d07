package db

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"time"

	"cubby/internal/model"
)

const selectTasks = `SELECT id, record, log, cancelled, delivery, project, owner, created_at FROM tasks`

func (s *Store) scanTask(rows *sql.Rows, task *model.Task) error {
	var record string
	var log, delivery []byte
	err := rows.Scan(&task.ID, &record, &log, &task.Cancelled, &delivery, &task.Project, &task.Owner, asTime{&task.CreatedAt})
	if err != nil {
		return err
	}
	whole := *task
	if err := s.decryptJSON(taskRecord, record, &whole, task.ID); err != nil {
		return err
	}
	if json.Unmarshal(log, &whole.Log) != nil || json.Unmarshal(delivery, &whole.Delivery) != nil {
		return taskRecord.damaged(task.ID)
	}
	*task = whole
	return nil
}

// NewTask is a task and all that is stored with it.
type NewTask struct {
	model.Task
	Input []byte
	// IdempotencyKey may be empty.
	IdempotencyKey, RequestHash string
	Events                      TaskEvents
}

// InsertTask records a task, and its session if that is new.
func (s *Store) InsertTask(ctx context.Context, task NewTask) error {
	record, recordErr := s.encryptJSON(taskRecord, task.Task, task.ID)
	place, placeErr := s.encryptJSON(sessionPlace, task.Place, task.Project, task.Owner, task.Session)
	if err := errors.Join(recordErr, placeErr); err != nil {
		return err
	}
	input := s.encrypt(taskInput, string(task.Input), task.ID)
	return s.write(ctx, func(tx txn) error {
		err := tx.exec(`INSERT INTO tasks
			(id, project, owner, session, status, created_at, idempotency_key, request_hash, record, log, cancelled, delivery)
			VALUES ($1, $2, $3, $4, $5, $6, nullif($7, ''), $8, $9, $10, FALSE, '{}')`,
			task.ID, task.Project, task.Owner, task.Session, task.Status, task.CreatedAt.UnixMicro(),
			task.IdempotencyKey, s.encrypt(taskHash, task.RequestHash, task.ID), record, asJSON{task.Log})
		if err == nil {
			err = tx.exec(`INSERT INTO task_inputs (task_id, input) VALUES ($1, $2)`, task.ID, input)
		}
		if err == nil && task.Session != "" {
			err = tx.exec(`INSERT INTO task_sessions (project, owner, name, sandbox_id, used, place)
				VALUES ($1, $2, $3, $4, FALSE, $5) ON CONFLICT DO NOTHING`,
				task.Project, task.Owner, task.Session, task.SandboxID, place)
		}
		if err != nil {
			return err
		}
		return putTaskEvents(tx, task.ID, task.Events)
	})
}

// TaskChange is one transition of a task.
type TaskChange struct {
	Task   model.Task
	Events TaskEvents
	// OnlyLog says that nothing but Task.Log has changed.
	OnlyLog bool
	// Synced makes the change survive a power cut.
	Synced bool
	// Session replaces the record of the task's session, if it is not nil.
	Session *TaskSession
	// Also runs in the same transaction, if it is not nil.
	Also func(*sql.Tx) error
}

// UpdateTask stores all of a change or none.
func (s *Store) UpdateTask(ctx context.Context, change TaskChange) error {
	task := change.Task
	return s.transact(ctx, change.Synced, func(tx txn) error {
		err := tx.exec(`UPDATE tasks SET log = $2, stored_bytes = $3 WHERE id = $1`, task.ID, asJSON{task.Log}, taskBytes(task))
		if err == nil && !change.OnlyLog {
			err = s.putTask(tx, task)
		}
		if err == nil && change.Session != nil {
			err = updateTaskSession(tx, *change.Session)
		}
		if err == nil && change.Also != nil {
			err = change.Also(tx.raw)
		}
		if err != nil {
			return err
		}
		return putTaskEvents(tx, task.ID, change.Events)
	})
}

func (s *Store) putTask(tx txn, task model.Task) error {
	record, err := s.encryptJSON(taskRecord, task, task.ID)
	if err != nil {
		return err
	}
	var endedAt *int64
	if task.Ended() {
		endedAt = new(task.EndedAt.UnixMicro())
		if err := tx.exec(`DELETE FROM task_inputs WHERE task_id = $1`, task.ID); err != nil {
			return err
		}
	}
	return tx.exec(`UPDATE tasks SET status = $2, ended_at = $3, record = $4 WHERE id = $1`,
		task.ID, task.Status, endedAt, record)
}

func (s *Store) CancelTask(ctx context.Context, id string) error {
	return s.exec(ctx, `UPDATE tasks SET cancelled = TRUE WHERE id = $1 AND ended_at IS NULL`, id)
}

func (s *Store) SetTaskDelivery(ctx context.Context, id string, delivery model.TaskDelivery) error {
	return s.execLazily(ctx, `UPDATE tasks SET delivery = $2 WHERE id = $1`, id, asJSON{delivery})
}

func (s *Store) Task(ctx context.Context, project, id string) (model.Task, error) {
	return queryOne(ctx, s, s.scanTask, selectTasks+` WHERE id = $1 AND project = $2`, id, project)
}

// TaskInput returns the input of an unfinished task. It is deleted when the task ends.
func (s *Store) TaskInput(ctx context.Context, id string) ([]byte, error) {
	input, err := queryOne(ctx, s, scanValue[string], `SELECT input FROM task_inputs WHERE task_id = $1`, id)
	if err == nil {
		input, err = s.decrypt(taskInput, input, id)
	}
	return []byte(input), err
}

// TaskWithKey finds the id of the task that an owner made with an idempotency key, and the hash of that request.
func (s *Store) TaskWithKey(ctx context.Context, project, owner, key string) (id, requestHash string, err error) {
	found, err := queryOne(ctx, s, scanPair,
		`SELECT id, request_hash FROM tasks WHERE project = $1 AND owner = $2 AND idempotency_key = $3`, project, owner, key)
	if err == nil {
		requestHash, err = s.decrypt(taskHash, found[1], found[0])
	}
	return found[0], requestHash, err
}

// UnfinishedTasks lists a project's unfinished tasks, or with "" every project's, oldest first.
func (s *Store) UnfinishedTasks(ctx context.Context, project string) ([]model.Task, error) {
	return queryAll(ctx, s, s.scanTask, selectTasks+` WHERE ended_at IS NULL AND $1 IN ('', project) ORDER BY created_at, id`,
		project)
}

// TaskFilter narrows a list. Its zero fields narrow nothing.
type TaskFilter struct {
	Project, Owner, Session string
	Statuses                []string
}

// Tasks lists one page of a project's tasks, and returns the next page's token.
func (s *Store) Tasks(ctx context.Context, filter TaskFilter, page Page) ([]model.Task, string, error) {
	match := matching("project = ?", filter.Project)
	match.addUnlessEmpty("owner = ?", filter.Owner)
	match.addUnlessEmpty("session = ?", filter.Session)
	match.addAnyOf("status IN (?)", filter.Statuses)
	return queryPage(ctx, s, s.scanTask, selectTasks, match, page,
		"created_at", "id", func(t model.Task) (time.Time, string) { return t.CreatedAt, t.ID })
}

// DeleteTask removes the record of a task that has ended, and queues its blobs for removal in task_remains.
func (s *Store) DeleteTask(ctx context.Context, id string) error {
	_, err := s.deleteTasks(ctx, `id = $1 AND ended_at IS NOT NULL`, id)
	return err
}

// DeleteDamagedTask is DeleteTask for a task that no server can drive, and that therefore never ends.
func (s *Store) DeleteDamagedTask(ctx context.Context, id string) error {
	_, err := s.deleteTasks(ctx, `id = $1`, id)
	return err
}

// DeleteTasksEndedBefore is DeleteTask for every project's old tasks.
func (s *Store) DeleteTasksEndedBefore(ctx context.Context, before time.Time) error {
	for {
		if count, err := s.deleteTasks(ctx, `ended_at < $1`, before.UnixMicro()); err != nil || count < batchRows {
			return err
		}
	}
}

func (s *Store) deleteTasks(ctx context.Context, condition string, arg any) (count int, err error) {
	err = s.write(ctx, func(tx txn) error {
		deleted, err := collect(tx, scanValue[string], `INSERT INTO task_remains (task_id, project)
			SELECT id, project FROM tasks WHERE `+condition+` LIMIT $2 RETURNING task_id`, arg, batchRows)
		count = len(deleted)
		if err == nil && count > 0 {
			var match conditions
			match.addAnyOf("id IN (?)", deleted)
			err = tx.exec(`DELETE FROM tasks`+match.where(), match.args...)
		}
		return err
	})
	return count, err
}

// RemoveDeletedTaskBlobs calls remove for each deleted task whose blobs remain, and dequeues those for which it succeeds.
func (s *Store) RemoveDeletedTaskBlobs(ctx context.Context, remove func(project, id string) error) error {
	remains, err := queryAll(ctx, s, scanPair, `SELECT project, task_id FROM task_remains`)
	for _, each := range remains {
		if removeErr := remove(each[0], each[1]); removeErr != nil {
			err = errors.Join(err, removeErr)
			continue
		}
		err = errors.Join(err, s.execLazily(ctx, `DELETE FROM task_remains WHERE task_id = $1`, each[1]))
	}
	return err
}

func taskBytes(t model.Task) int64 {
	bytes := t.Log.StoredBytes
	for _, artifact := range t.Outcome.Artifacts {
		bytes += artifact.Size
	}
	return bytes
}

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
