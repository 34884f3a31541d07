package task

import (
	"cmp"
	"context"
	"errors"
	"time"

	"cubby/internal/proto/rest"
	"cubby/internal/service/project"
	"cubby/internal/service/session"
	"cubby/internal/storage/db"
	"cubby/internal/util/apierr"
)

const cancelTimeout = 30 * time.Second

// Cancel ends a task, unless its outcome is settled already.
func (s *Service) Cancel(ctx context.Context, caller project.Caller, id string) (rest.Task, error) {
	if _, err := s.find(ctx, caller, id); db.IgnoreDamage(err) != nil {
		return rest.Task{}, err
	}
	// The lock waits for a submission that has stored the task and not yet launched it.
	err := s.withProjectLock(ctx, caller.Project, func() error { return s.Store.CancelTask(ctx, id) })
	if err != nil {
		return rest.Task{}, err
	}
	if r := s.runOf(id); r != nil {
		r.cancel()
		select {
		case <-r.done:
		case <-time.After(cancelTimeout):
		case <-ctx.Done():
		}
	}
	return s.Get(ctx, caller, id)
}

// Delete removes a task that has ended, with its output and artifacts.
func (s *Service) Delete(ctx context.Context, caller project.Caller, id string) error {
	task, err := s.find(ctx, caller, id)
	switch {
	case errors.Is(err, db.ErrDamaged) && s.runOf(id) == nil:
		err = s.Store.DeleteDamagedTask(ctx, id)
	case db.IgnoreDamage(err) != nil:
	case !task.Ended():
		err = apierr.New(apierr.Conflict, "task %s is %s; cancel it first", id, cmp.Or(task.Status, running))
	default:
		err = s.Store.DeleteTask(ctx, id)
	}
	if err != nil {
		return err
	}
	if err := s.removeDeletedBlobs(ctx); !apierr.Is(err, apierr.Unavailable) {
		return err
	}
	return nil // The task is gone, and its blobs follow once the bucket is back.
}

// EndSession destroys the sandbox of one of the caller's sessions, if there is such a session.
func (s *Service) EndSession(ctx context.Context, caller project.Caller, name string) error {
	if err := session.CheckName(name); err != nil {
		return err
	}
	key := session.KeyOf(caller, name)
	defer s.sessions.Lock(key)()
	leave, err := s.work.Enter()
	if err != nil {
		return err
	}
	defer leave()
	shared, err := s.Store.TaskSession(ctx, caller.Project, caller.ID(), name)
	if errors.Is(err, db.ErrNotFound) {
		return nil
	} else if db.IgnoreDamage(err) != nil {
		return err
	}
	filter := db.TaskFilter{Project: shared.Project, Owner: shared.Owner, Session: name, Statuses: []string{queued, running}}
	unfinished, _, err := s.Store.Tasks(ctx, filter, db.Page{})
	if err != nil {
		return err
	}
	if len(unfinished) > 0 {
		return apierr.New(apierr.Conflict, "session %s has unfinished tasks, such as %s; cancel them first",
			name, unfinished[0].ID)
	}
	if err := session.Kill(ctx, s.Sandboxes, key, shared.SandboxID); err != nil {
		return err
	}
	return s.Store.DeleteTaskSession(ctx, shared)
}
