package task

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"cubby/internal/model"
	"cubby/internal/proto/rest"
	"cubby/internal/service/session"
	"cubby/internal/storage/db"
	"cubby/internal/util/crashpoint"
	"cubby/internal/util/metrics"
	"cubby/internal/util/wait"
)

// stepBackoff spaces the retries of a phase's work.
var stepBackoff = wait.Backoff{Min: 20 * time.Millisecond, Max: 5 * time.Second}

// run drives one unfinished task.
type run struct {
	*Service
	ticket *ticket
	// active ends with errCancelled or errTimedOut, or because the server stops.
	active context.Context
	cancel func()
	// changed holds a channel that the next commit closes.
	changed atomic.Pointer[chan struct{}]
	done    chan struct{}

	// Only the run's own goroutine uses these.
	task model.Task
	// tries counts the failures of the current phase's work.
	tries int
}

func sessionOf(task model.Task) session.Key {
	return session.Key{Project: task.Project, Owner: task.Owner, Name: task.Session}
}

func newRun(s *Service, task model.Task) *run {
	r := &run{Service: s, task: task, done: make(chan struct{})}
	r.ticket = s.queue.enter(sessionOf(task), task.Phase != waiting && task.Phase != acquiring)
	r.changed.Store(new(make(chan struct{})))
	cancellable, cancel := context.WithCancelCause(s.ctx)
	if task.Cancelled {
		cancel(errCancelled)
	}
	active, release := context.WithDeadlineCause(cancellable, task.Deadline, errTimedOut)
	r.active, r.cancel = active, func() { cancel(errCancelled); release() }
	return r
}

// drive returns when the task has ended or the server stops.
func (r *run) drive() {
	defer r.cancel()
	for !r.task.Ended() && r.ctx.Err() == nil {
		// Once a task is cancelled or overdue, only the server's stop cuts a wait short.
		ctx := r.active
		if ctx.Err() != nil {
			ctx = r.ctx
		}
		err := r.step()
		if err == nil || ctx.Err() != nil {
			r.tries = 0
			continue
		}
		delay := stepBackoff.Delay(r.tries)
		r.tries++
		if r.tries%60 == 10 {
			slog.Warn("a task is held up; will try again", "task", r.task.ID, "phase", r.task.Phase, "error", err)
		}
		_ = wait.For(ctx, delay) // The next iteration sees that ctx has ended.
	}
	r.ticket.leave()
}

// step does the work of the current phase. After an error it is called again.
func (r *run) step() error {
	if isConcluded(r.task.Phase) {
		return r.release(r.ctx)
	}
	if why, stopped := errors.AsType[*failure](context.Cause(r.active)); stopped {
		return r.interrupt(why)
	}
	var err error
	ctx := r.active
	switch r.task.Phase {
	case waiting:
		if err = r.ticket.await(ctx); err == nil {
			err = r.advance()
		}
	case acquiring:
		err = r.acquire(ctx)
	case cloning:
		err = r.clone(ctx)
	case staging:
		err = r.stageInputs(ctx)
	case starting:
		err = r.start(ctx)
	case executing:
		err = r.execute(ctx)
	default:
		err = fail(sandboxLost, "a newer Cubby left the task in the phase %q", r.task.Phase)
	}
	if verdict, final := errors.AsType[*failure](err); final && r.active.Err() == nil {
		return r.conclude(verdict.outcome())
	}
	return err
}

func (r *run) advance() error { return r.commit(db.TaskChange{Task: advance(r.task, model.Now())}) }

func (r *run) conclude(outcome model.TaskOutcome) error {
	next := conclude(r.task, outcome, model.Now())
	lastBytes := flush(&next)
	return r.commit(db.TaskChange{Task: next}, lastBytes...)
}

// commit stores a state change with its events, and wakes the task's readers.
func (r *run) commit(change db.TaskChange, events ...rest.TaskEvent) (err error) {
	next := change.Task
	if next.Phase != r.task.Phase {
		crashpoint.Reach("task", r.task.Phase)
	}
	// If a power cut undid one of these changes, the command could run again or a reported outcome could change.
	critical := next.Phase == starting || isConcluded(next.Phase) || next.Phase == waiting || next.Ended()
	change.Synced = critical && next.Phase != r.task.Phase
	if next.Ended() && next.WebhookURL != "" {
		if change.Also, err = r.webhookWriter(next); err != nil {
			return err
		}
	}
	if next, err = r.eventLog.commit(r.ctx, change, append(events, statusEvents(r.task, next)...)); err != nil {
		return err
	}
	if next.Ended() {
		metrics.TaskEnded(next.Status)
	}
	r.task = next
	close(*r.changed.Swap(new(make(chan struct{}))))
	return nil
}

// input is read when it is needed, since thousands of tasks may wait with large files.
func (r *run) input() (in input, err error) {
	stored, err := r.Store.TaskInput(r.ctx, r.task.ID)
	if err == nil {
		err = json.Unmarshal(stored, &in)
	}
	return in, err
}
