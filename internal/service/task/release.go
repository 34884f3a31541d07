package task

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"cubby/internal/model"
	"cubby/internal/service/sandbox"
	"cubby/internal/storage/db"
	"cubby/internal/util/apierr"
	"cubby/internal/util/ids"
)

// pauseTries is how often a session's sandbox may fail to pause before its task may end without that.
const pauseTries = 10

// release kills the attempt's sandbox, or pauses a session's, and only then ends the attempt.
func (r *run) release(ctx context.Context) error {
	var err error
	if r.task.Session == "" {
		err = r.Sandboxes.Kill(ctx, r.task.Project, r.task.SandboxID)
	} else {
		err = r.pauseSession(ctx)
	}
	if err != nil && !apierr.Is(err, apierr.NotFound) {
		return fmt.Errorf("release sandbox %s: %w", r.task.SandboxID, err)
	}
	next := released(r.task, ids.New(), model.Now())
	if !next.Ended() {
		if err := r.Blobs.RemoveAll(ctx, artifactsFolder(next)); err != nil {
			return err
		}
		r.ticket.yield("")
	}
	return r.commit(db.TaskChange{Task: next})
}

// pauseSession pauses a session's sandbox for its next task. No failure here destroys the sandbox's files.
func (r *run) pauseSession(ctx context.Context) error {
	record, err := r.Sandboxes.Get(ctx, r.task.Project, r.task.SandboxID)
	if err == nil && r.task.Status == queued && record.RunningSince.Before(r.task.CreatedAt) {
		return nil // The task has not resumed it.
	}
	err = r.pause(ctx)
	switch {
	case err == nil || apierr.Is(err, apierr.NotFound) || apierr.IsOutage(err) || ctx.Err() != nil:
		return err
	case r.tries < pauseTries && !apierr.Is(err, apierr.Conflict):
		return err
	case isTransient(err) && (cutShort(r.task) || r.active.Err() == nil):
		return err
	}
	slog.Warn("a task ends although its session's sandbox cannot be paused", "task", r.task.ID, "error", err)
	if r.task.Phase == withdrawing {
		return nil
	}
	return r.triggerAutoPause(ctx)
}

func (r *run) pause(ctx context.Context) error {
	// The processes of an attempt that was cut short must not be resumed.
	filesOnly := cutShort(r.task)
	if !filesOnly && r.task.Status == running {
		r.forgetJobs(ctx)
	}
	request := sandbox.PauseRequest{SaveOptions: sandbox.SaveOptions{FilesOnly: filesOnly}}
	err := r.Sandboxes.Pause(ctx, r.task.Project, r.task.SandboxID, request)
	switch {
	case !sandbox.IsPaused(err):
		return err
	case filesOnly: // The user has paused the sandbox, perhaps with the command still in its memory.
		return r.Sandboxes.DropMemory(ctx, r.task.Project, r.task.SandboxID)
	}
	return nil
}

// triggerAutoPause expires the sandbox now, so that the server pauses it, with its files only if need be.
func (r *run) triggerAutoPause(ctx context.Context) error {
	record, err := r.Sandboxes.Get(ctx, r.task.Project, r.task.SandboxID)
	if err != nil || record.State == model.Paused || !record.Settings.AutoPause {
		return err
	}
	return r.Sandboxes.SetTimeout(ctx, record.Project, record.ID, 0)
}

// isTransient reports whether an error is for lack of something that comes back: capacity, disk, quota or a server.
func isTransient(err error) bool {
	return apierr.Is(err, apierr.Unavailable) || apierr.Is(err, apierr.NoSpace) ||
		apierr.Is(err, apierr.TooMany) || errors.Is(err, context.Canceled)
}
