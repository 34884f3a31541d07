package task

import (
	"context"
	"time"

	"cubby/internal/model"
	"cubby/internal/proto/rest"
	"cubby/internal/service/project"
	"cubby/internal/util/apierr"
)

// unwatchedTimeout is how often the record of a task that no run signals for is read.
const unwatchedTimeout = 200 * time.Millisecond

// Cursor reads a task's events in order.
type Cursor struct {
	service *Service
	task    model.Task
	after   int64
}

// Events gives a cursor that stands after the event with that id, or at the start for 0.
func (s *Service) Events(ctx context.Context, caller project.Caller, id string, after int64) (*Cursor, error) {
	task, err := s.find(ctx, caller, id)
	if err == nil && after > task.Log.Events {
		err = apierr.New(apierr.Invalid, "task %s has no event %d: its newest is %d", id, after, task.Log.Events)
	}
	return &Cursor{s, task, after}, err
}

// Done reports whether the task has ended and every event has been read.
func (c *Cursor) Done() bool { return c.task.Ended() && c.after >= c.task.Log.Events }

// Read passes on the events that are stored now.
func (c *Cursor) Read(ctx context.Context, emit func(rest.TaskEvent) error) (err error) {
	c.after, err = c.service.journal.read(ctx, c.task, c.after, emit)
	return err
}

// Wait returns when there is more to read, when the cursor is done, or after the patience.
func (c *Cursor) Wait(ctx context.Context, timeout time.Duration) (err error) {
	// The signal is taken before the record, so that no commit falls between them.
	r := c.service.runOf(c.task.ID)
	var changed <-chan struct{}
	if r != nil {
		changed = *r.changed.Load()
	}
	if c.task, err = c.service.Store.Task(ctx, c.task.Project, c.task.ID); err != nil || c.task.Ended() || c.task.Log.Events > c.after {
		return err
	}
	if r == nil { // It is about to be launched, or its project is between stewards.
		timeout = unwatchedTimeout
	}
	select {
	case <-changed:
	case <-time.After(timeout):
	case <-c.service.ctx.Done():
		return errStopping
	case <-ctx.Done():
	}
	return ctx.Err()
}
