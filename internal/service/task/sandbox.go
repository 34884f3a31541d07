package task

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"cubby/internal/host/agentclient"
	"cubby/internal/host/capacity"
	"cubby/internal/model"
	"cubby/internal/service/policy"
	"cubby/internal/service/project"
	"cubby/internal/service/sandbox"
	"cubby/internal/storage/db"
	"cubby/internal/util/apierr"
	"cubby/internal/util/ids"
	"cubby/internal/util/wait"
)

const (
	// returnTimeout is how long a task leaves it to the server to bring back a sandbox that it has suspended.
	returnTimeout = 15 * time.Second
	returnPoll    = 250 * time.Millisecond
)

// admit gives the request for a task's sandbox, if its owner may make it.
func (s *Service) admit(ctx context.Context, caller project.Caller, task model.Task) (sandbox.CreateRequest, error) {
	// The task ends its sandbox itself. One that outlives the deadline can still
	// give up its output to a server that was down at the time.
	request := sandbox.CreateRequest{ID: task.SandboxID, Size: task.Place.Size, Timeout: new(s.Sandboxes.MaxLifetime())}
	request.Settings.Metadata = map[string]string{"cubby.task": task.ID}
	if task.Session != "" {
		request.Settings.Metadata = map[string]string{"cubby.task-session": task.Session}
		request.Settings.AutoPause, request.Settings.Retention = true, max(s.Retention, time.Hour)
	}
	request.Settings.Network.Rules, request.Settings.Network.UnboundSecrets = task.Place.Headers, caller.Admin && len(task.Place.Headers) > 0
	admission, err := s.Profiles.Admit(ctx, caller, policy.Request{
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
	refusal, marked := errors.AsType[*apierr.Error](err)
	switch {
	case err == nil:
		r.ticket.started()
		return nil
	case !marked:
		r.ticket.standAside("")
	case refusal.Code == model.QuotaTooSmall: // Waiting would only block its project's line.
		return fail(sandboxRefused, "%v", refusal)
	case refusal.Kind == apierr.TooMany || refusal.Code == capacity.Code:
		r.ticket.refused(refusal.Error(), refusal.Code == capacity.Code)
		return nil
	case refusal.Kind == apierr.Unavailable || refusal.Kind == apierr.NoSpace:
		r.ticket.standAside(refusal.Error())
	case refusal.Kind == apierr.Failed:
		return fail(sandboxFailed, "%v", refusal)
	default:
		return fail(sandboxRefused, "%v", refusal)
	}
	return err
}

func (r *run) obtain(ctx context.Context) error {
	caller, err := r.Profiles.LoadCaller(ctx, r.task.Project, r.task.Owner)
	if err != nil {
		return err
	}
	var shared *db.TaskSession
	if r.task.Session != "" {
		if shared, err = r.joinSession(ctx); err != nil {
			return err
		}
	}
	// It exists if it is a session's, or if a crash came just after its create.
	record, _, err := r.Profiles.Connect(ctx, r.task.Project, r.task.SandboxID, sandbox.ConnectRequest{Timeout: new(r.Sandboxes.MaxLifetime())})
	found := !apierr.Is(err, apierr.NotFound)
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
	return r.commit(db.TaskChange{Task: next, Session: shared})
}

// joinSession makes the task name its session's sandbox. One that has ended is given a successor.
func (r *run) joinSession(ctx context.Context) (*db.TaskSession, error) {
	shared, err := r.Store.TaskSession(ctx, r.task.Project, r.task.Owner, r.task.Session)
	if err != nil {
		return nil, err
	}
	if _, err := r.Sandboxes.Get(ctx, shared.Project, shared.SandboxID); shared.Used && apierr.Is(err, apierr.NotFound) {
		shared.SandboxID, shared.Used = ids.New(), false
	}
	if next := r.task; next.SandboxID != shared.SandboxID {
		next.SandboxID = shared.SandboxID
		err = r.commit(db.TaskChange{Task: next, Session: &shared})
	}
	return &shared, err
}

// reach gives the way into the task's sandbox. One that a user has paused is waited for.
func (r *run) reach(ctx context.Context) (*agentclient.Client, model.Sandbox, error) {
	record, err := r.awaitReturn(ctx)
	if apierr.Is(err, apierr.NotFound) {
		return nil, record, fail(sandboxLost, "sandbox %s ended before the task did: %s", r.task.SandboxID, r.lastEvent(ctx, "lost", "killed", "expired"))
	}
	if err != nil {
		return nil, record, err
	}
	// Whoever pauses a task's sandbox may resume it, but nobody waits for this one.
	if record.State == model.Paused && r.findEvent(ctx, "paused", sandbox.EventStranded).Kind == sandbox.EventStranded {
		return nil, record, fail(sandboxLost, "sandbox %s did not come back with the server: %s", record.ID, r.lastEvent(ctx, "resume_failed"))
	}
	guest, err := r.Sandboxes.Agent(ctx, record)
	if err == nil {
		// Again, since the way in may have led through a fresh boot, whose agent would run the command a second time.
		record, err = r.Sandboxes.Get(ctx, r.task.Project, r.task.SandboxID)
	}
	if err == nil && record.Reboots > r.task.Reboots {
		err = fail(sandboxLost, "the task's processes did not survive a fresh boot of sandbox %s: %s", record.ID,
			r.lastEvent(ctx, append([]string{"paused", "rolled_back"}, sandbox.SuspensionEvents...)...))
	}
	return guest, record, err
}

// awaitReturn gives the record of the task's sandbox. To wake a suspended one at
// once would take back the memory that the server has just had to free.
func (r *run) awaitReturn(ctx context.Context) (model.Sandbox, error) {
	for began := time.Now(); ; {
		record, err := r.Sandboxes.Get(ctx, r.task.Project, r.task.SandboxID)
		if err != nil || record.State != model.Suspended || time.Since(began) > returnTimeout || r.wanted.Err() != nil {
			return record, err
		}
		if err := wait.For(ctx, returnPoll); err != nil {
			return record, err
		}
	}
}

func (r *run) lastEvent(ctx context.Context, kinds ...string) string {
	return cmp.Or(r.findEvent(ctx, kinds...).Message, "its log does not say why")
}

// findEvent gives the latest of those kinds in the sandbox's log, if there is one.
func (r *run) findEvent(ctx context.Context, kinds ...string) model.Event {
	log, _ := r.Sandboxes.Logs(ctx, r.task.Project, r.task.SandboxID, r.task.CreatedAt, 2*db.MaxEvents)
	for _, event := range slices.Backward(log) {
		if slices.Contains(kinds, event.Kind) {
			return event
		}
	}
	return model.Event{}
}
