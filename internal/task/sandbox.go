package task

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"cubby/internal/agentclient"
	"cubby/internal/fault"
	"cubby/internal/ids"
	"cubby/internal/profile"
	"cubby/internal/project"
	"cubby/internal/sandbox"
	"cubby/internal/sandbox/capacity"
	"cubby/internal/store"
)

// pauseTries is how often a session's sandbox may fail to pause, once its task
// is cancelled or overdue, before it is killed instead.
const pauseTries = 10

// admit gives the request for a task's sandbox, if its owner may make it.
func (s *Service) admit(ctx context.Context, caller project.Caller, task store.Task) (sandbox.CreateRequest, error) {
	// The task ends its sandbox itself. One that outlives the deadline can still
	// give up its output to a server that was down at the time.
	request := sandbox.CreateRequest{ID: task.SandboxID, Size: task.Place.Size, Timeout: &s.Sandboxes.MaxLifetime}
	request.Settings.Metadata = map[string]string{"cubby.task": task.ID}
	if task.Session != "" {
		request.Settings.Metadata = map[string]string{"cubby.task-session": task.Session}
		request.Settings.AutoPause, request.Settings.Retention = true, max(s.Retention, time.Hour)
	}
	request.Settings.Network.Rules, request.Settings.Network.UnboundSecrets = task.Place.Headers, caller.Admin && len(task.Place.Headers) > 0
	admission, err := s.Profiles.Admit(ctx, caller, profile.Wish{
		Profile: task.Place.Profile, Template: task.Place.Template, Runtime: task.Place.Runtime, TrimTimeout: true, Request: request,
	})
	return admission.Request, err
}

// acquire waits for the task's turn, and then has its sandbox running.
func (r *run) acquire(ctx context.Context) error {
	if err := r.ticket.await(ctx); err != nil {
		return err
	}
	err := r.obtain(ctx)
	refusal, marked := errors.AsType[*fault.Error](err)
	switch {
	case err == nil:
		r.ticket.started()
		return nil
	case !marked:
		r.ticket.standAside("")
	case refusal.Code == store.QuotaTooSmall: // Waiting would only block its project's line.
		return fail(sandboxRefused, "%v", refusal)
	case refusal.Kind == fault.TooMany || refusal.Code == capacity.Code:
		r.ticket.refused(refusal.Error(), refusal.Code == capacity.Code)
		return nil
	case refusal.Kind == fault.Unavailable || refusal.Kind == fault.NoSpace:
		r.ticket.standAside(refusal.Error())
	case refusal.Kind == fault.Failed:
		return fail(sandboxFailed, "%v", refusal)
	default:
		return fail(sandboxRefused, "%v", refusal)
	}
	return err
}

func (r *run) obtain(ctx context.Context) error {
	caller, err := r.Profiles.Recall(ctx, r.task.Project, r.task.Owner)
	if err != nil {
		return err
	}
	var shared *store.TaskSession
	if r.task.Session != "" {
		if shared, err = r.joinSession(ctx); err != nil {
			return err
		}
	}
	// It exists if it is a session's, or if a crash came just after its create.
	record, _, err := r.Profiles.Connect(ctx, r.task.Project, r.task.SandboxID, sandbox.ConnectRequest{Timeout: &r.Sandboxes.MaxLifetime})
	found := !fault.Is(err, fault.NotFound)
	if !found {
		var request sandbox.CreateRequest
		if request, err = r.admit(ctx, caller, r.task); err == nil {
			record, err = r.Sandboxes.Create(ctx, request)
		}
	}
	if err != nil {
		return err
	}
	next := advance(r.task, now())
	next.Reboots = record.Reboots
	if shared != nil {
		next.Resumed, shared.Used = found && shared.Used, true
	}
	return r.commit(store.TaskChange{Task: next, Session: shared})
}

// joinSession makes the task name its session's sandbox. One that has ended is given a successor.
func (r *run) joinSession(ctx context.Context) (*store.TaskSession, error) {
	shared, err := r.Store.TaskSession(ctx, r.task.Project, r.task.Owner, r.task.Session)
	if err != nil {
		return nil, err
	}
	if _, err := r.Sandboxes.Get(ctx, shared.Project, shared.SandboxID); shared.Used && fault.Is(err, fault.NotFound) {
		shared.SandboxID, shared.Used = ids.New(), false
	}
	if next := r.task; next.SandboxID != shared.SandboxID {
		next.SandboxID = shared.SandboxID
		err = r.commit(store.TaskChange{Task: next, Session: &shared})
	}
	return &shared, err
}

// reach gives the way into the task's sandbox. One that a user has paused is waited for.
func (r *run) reach(ctx context.Context) (*agentclient.Client, store.Sandbox, error) {
	record, err := r.Sandboxes.Get(ctx, r.task.Project, r.task.SandboxID)
	if fault.Is(err, fault.NotFound) {
		return nil, record, fail(sandboxLost, "sandbox %s ended before the task did: %s", r.task.SandboxID, r.lastEvent(ctx, "lost", "killed", "expired"))
	}
	if err != nil {
		return nil, record, err
	}
	// Whoever pauses a task's sandbox may resume it, but nobody waits for this one.
	if record.State == store.Paused && r.findEvent(ctx, "paused", sandbox.EventStranded).Kind == sandbox.EventStranded {
		return nil, record, fail(sandboxLost, "sandbox %s did not come back with the server: %s", record.ID, r.lastEvent(ctx, "resume_failed"))
	}
	guest, err := r.Sandboxes.Route(ctx, record)
	if err == nil {
		// Again, since the way in may have led through a fresh boot, whose agent would run the command a second time.
		record, err = r.Sandboxes.Get(ctx, r.task.Project, r.task.SandboxID)
	}
	if err == nil && record.Reboots > r.task.Reboots {
		err = fail(sandboxLost, "the task's processes did not survive a fresh boot of sandbox %s: %s", record.ID, r.lastEvent(ctx, "suspended", "paused", "rolled_back"))
	}
	return guest, record, err
}

func (r *run) lastEvent(ctx context.Context, kinds ...string) string {
	return cmp.Or(r.findEvent(ctx, kinds...).Message, "its log does not say why")
}

// findEvent gives the latest of those kinds in the sandbox's log, if there is one.
func (r *run) findEvent(ctx context.Context, kinds ...string) store.Event {
	log, _ := r.Sandboxes.Logs(ctx, r.task.Project, r.task.SandboxID, r.task.CreatedAt, 2*store.MaxEvents)
	for _, event := range slices.Backward(log) {
		if slices.Contains(kinds, event.Kind) {
			return event
		}
	}
	return store.Event{}
}

// release leaves no machine running, and only then lets the attempt be over.
func (r *run) release(ctx context.Context) error {
	var err error
	if r.task.Session != "" {
		err = r.pause(ctx)
	}
	if r.task.Session == "" || err != nil && !fault.IsOutage(err) && r.tries >= pauseTries && r.wanted.Err() != nil {
		if err != nil {
			slog.Warn("killing a session's sandbox that cannot be paused", "task", r.task.ID, "error", err)
		}
		err = r.Sandboxes.Kill(ctx, r.task.Project, r.task.SandboxID)
	}
	if err != nil && !fault.Is(err, fault.NotFound) {
		return fmt.Errorf("release sandbox %s: %w", r.task.SandboxID, err)
	}
	next := released(r.task, ids.New(), now())
	if !next.Ended() {
		if err := r.Blobs.RemoveAll(ctx, artifactsFolder(next)); err != nil {
			return err
		}
		r.ticket.standAside("")
	}
	return r.commit(store.TaskChange{Task: next})
}

// pause keeps a session's sandbox for its next task.
func (r *run) pause(ctx context.Context) error {
	// Of a run that was cut short, no process may come back to life.
	outcome := r.task.Outcome
	cutShort := outcome.ExitCode == nil || outcome.Code == cancelled || outcome.Code == timedOut
	if !cutShort {
		r.forgetJobs(ctx)
	}
	err := r.Sandboxes.Pause(ctx, r.task.Project, r.task.SandboxID, sandbox.PauseRequest{Keeping: sandbox.Keeping{FilesOnly: cutShort}})
	switch {
	case !fault.Is(err, fault.Conflict):
		return err
	case cutShort: // Its user has paused it, and perhaps with the command still in its memory.
		return r.Sandboxes.DropMemory(ctx, r.task.Project, r.task.SandboxID)
	}
	return nil
}
