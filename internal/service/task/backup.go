package task

import (
	"context"
	"errors"
	"slices"

	"cubby/internal/model"
	"cubby/internal/storage/db"
)

// A backup saves a running sandbox some time after it has copied the database. By then a task may have ended or
// started in that sandbox, and a server restored with the older records would run the task again.

var errRestored = fail(sandboxLost, "the server was restored from a backup that was taken while the task ran")

// UnfinishedBySandbox returns the ids of the unfinished tasks, by the sandbox that they have or wait for.
func UnfinishedBySandbox(ctx context.Context, records *db.Store) (map[string][]string, error) {
	unfinished, err := records.UnfinishedTasks(ctx, "")
	if err != nil {
		return nil, err
	}
	bySandbox := map[string][]string{}
	for _, task := range unfinished {
		if task.Session != "" {
			shared, err := records.TaskSession(ctx, task.Project, task.Owner, task.Session)
			if db.IgnoreDamage(err) == nil {
				task.SandboxID = shared.SandboxID
			} else if !errors.Is(err, db.ErrNotFound) {
				return nil, err
			}
		}
		bySandbox[task.SandboxID] = append(bySandbox[task.SandboxID], task.ID)
	}
	return bySandbox, nil
}

// BackUp updates the tasks of one sandbox in a copy of the database. If the backup interrupts the sandbox, the running
// attempt fails in the copy: continuing after a restore would repeat whatever the command does from now on.
func (s *Service) BackUp(ctx context.Context, copied *db.Store, project string, ids []string, interrupted bool) error {
	if len(ids) == 0 {
		return nil
	}
	if err := s.Store.CopyTasksTo(ctx, copied, ids); err != nil || !interrupted {
		return err
	}
	for _, id := range ids {
		task, err := copied.Task(ctx, project, id)
		if err == nil && slices.Contains([]string{acquiring, cloning, staging, starting, executing}, task.Phase) {
			err = abandon(ctx, copied, task)
		}
		if db.IgnoreDamage(err) != nil && !errors.Is(err, db.ErrNotFound) {
			return err
		}
	}
	return nil
}

func abandon(ctx context.Context, records *db.Store, task model.Task) error {
	// In any phase the task may still start its command before the sandbox is saved.
	for task.Phase != executing {
		task = advance(task, model.Now())
	}
	task = conclude(task, errRestored.outcome(), model.Now())
	lastBytes := flush(&task)
	events, err := encodeEvents(&task.Log, lastBytes)
	if err != nil {
		return err
	}
	return records.UpdateTask(ctx, db.TaskChange{Task: task, Events: events})
}
