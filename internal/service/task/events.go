package task

import (
	"context"
	"time"

	"cubby/internal/model"
	"cubby/internal/proto/rest"
	"cubby/internal/service/project"
	"cubby/internal/util/apierr"
	"cubby/internal/util/workgroup"
)

// pollInterval is how often a cursor reads the record of a task that has no run on this server to signal it.
const pollInterval = 200 * time.Millisecond

// Cursor reads a task's events in order.
type Cursor struct {
	service *Service
	task    model.Task
	after   int64
}

// Events returns a cursor positioned after the event with that id, or at the start for 0.
func (s *Service) Events(ctx context.Context, caller project.Caller, id string, after int64) (*Cursor, error) {
	task, err := s.find(ctx, caller, id)
	if err == nil && after > task.Log.Events {
		err = apierr.New(apierr.Invalid, "task %s has no event %d: its newest is %d", id, after, task.Log.Events)
	}
	return &Cursor{s, task, after}, err
}

// Done reports whether the task has ended and every event has been read.
func (c *Cursor) Done() bool { return c.task.Ended() && c.after >= c.task.Log.Events }

// Read calls emit with each event that is stored now.
func (c *Cursor) Read(ctx context.Context, emit func(rest.TaskEvent) error) (err error) {
	c.after, err = c.service.eventLog.read(ctx, c.task, c.after, emit)
	return err
}

// Wait returns when there is more to read, when the cursor is done, or after the timeout.
func (c *Cursor) Wait(ctx context.Context, timeout time.Duration) (err error) {
	// The signal is taken before the record, so that no commit falls between them.
	r := c.service.runOf(c.task.ID)
	var changed <-chan struct{}
	if r != nil {
		changed = *r.changed.Load()
	}
	c.task, err = c.service.Store.Task(ctx, c.task.Project, c.task.ID)
	if err != nil || c.task.Ended() || c.task.Log.Events > c.after {
		return err
	}
	if r == nil { // The task is about to be launched, or its project is changing leader.
		timeout = pollInterval
	}
	select {
	case <-changed:
	case <-time.After(timeout):
	case <-c.service.ctx.Done():
		return workgroup.ErrStopping
	case <-ctx.Done():
	}
	return ctx.Err()
}
