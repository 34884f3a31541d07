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
	"cubby/internal/service/project"
	"cubby/internal/service/sandbox"
	"cubby/internal/storage/db"
	"cubby/internal/util/apierr"
	"cubby/internal/util/ids"
	"cubby/internal/util/wait"
)

const (
	// resumeTimeout is how long a task waits for the server to resume a sandbox that the server suspended.
	resumeTimeout = 15 * time.Second
	resumePoll    = 250 * time.Millisecond
)

// createRequest returns the request for a task's sandbox, before its owner's profile is applied.
func (s *Service) createRequest(caller project.Caller, task model.Task) sandbox.CreateRequest {
	// The task ends its sandbox itself. A sandbox that outlives the deadline still
	// has the output for a server that was down at the time.
	request := sandbox.CreateRequest{
		ID: task.SandboxID, Profile: task.Place.Profile, Template: task.Place.Template, Runtime: task.Place.Runtime,
		Size: task.Place.Size, Timeout: new(s.Sandboxes.MaxLifetime()), TrimTimeout: true,
	}
	request.Settings.Metadata = map[string]string{"cubby.task": task.ID}
	if task.Session != "" {
		request.Settings.Metadata = map[string]string{"cubby.task-session": task.Session}
		request.Settings.AutoPause, request.Settings.Retention = true, max(s.Retention, time.Hour)
	}
	request.Settings.Network.Rules = task.Place.Headers
	request.Settings.Network.UnboundSecrets = caller.Admin && len(task.Place.Headers) > 0
	return request
}

// acquire waits for a slot, and then creates or resumes the task's sandbox.
func (r *run) acquire(ctx context.Context) error {
	if err := r.ticket.await(ctx); err != nil {
		return err
	}
	err := r.createOrResume(ctx)
	apiErr, isAPIErr := errors.AsType[*apierr.Error](err)
	switch {
	case err == nil:
		r.ticket.started()
		return nil
	case !isAPIErr:
		r.ticket.yield("")
	case apiErr.Code == model.QuotaTooSmall: // Waiting would only block the project's other tasks.
		return fail(sandboxRefused, "%v", apiErr)
	case apiErr.Kind == apierr.TooMany || apiErr.Code == capacity.Code:
		r.ticket.refused(apiErr.Error(), apiErr.Code == capacity.Code)
		return nil
	case apiErr.Kind == apierr.Unavailable || apiErr.Kind == apierr.NoSpace:
		r.ticket.yield(apiErr.Error())
	case apiErr.Kind == apierr.Failed:
		return fail(sandboxFailed, "%v", apiErr)
	default:
		return fail(sandboxRefused, "%v", apiErr)
	}
	return err
}

func (r *run) createOrResume(ctx context.Context) error {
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
	// The sandbox exists if it is a session's, or if the server crashed just after creating it.
	resume := sandbox.ConnectRequest{Timeout: new(r.Sandboxes.MaxLifetime())}
	record, _, err := r.Sandboxes.Connect(ctx, r.task.Project, r.task.SandboxID, resume)
	found := !apierr.Is(err, apierr.NotFound)
	if !found {
		record, err = r.Sandboxes.Create(project.WithCaller(ctx, caller), r.createRequest(caller, r.task))
	}
	if err != nil {
		return err
	}
	next := advance(r.task, model.Now())
	next.Reboots = record.Reboots
	if shared != nil {
		next.Resumed, shared.Used = found && shared.Used, true
	}
	return r.commit(db.TaskChange{Task: next, Session: shared})
}

// joinSession points the task at its session's sandbox. If that sandbox has ended, the session gets a new id.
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

// dialAgent returns a client of the agent in the task's sandbox. It fails with a retryable error while a user has it paused.
func (r *run) dialAgent(ctx context.Context) (*agentclient.Client, model.Sandbox, error) {
	record, err := r.awaitResume(ctx)
	if apierr.Is(err, apierr.NotFound) {
		return nil, record, fail(sandboxLost, "sandbox %s ended before the task did: %s",
			r.task.SandboxID, r.lastEvent(ctx, "lost", "killed", "expired"))
	}
	if err != nil {
		return nil, record, err
	}
	// A user who paused the sandbox may resume it, but nobody will resume one that a restart stranded.
	if record.State == model.Paused && r.findEvent(ctx, "paused", sandbox.EventStranded).Kind == sandbox.EventStranded {
		return nil, record, fail(sandboxLost, "sandbox %s did not come back with the server: %s",
			record.ID, r.lastEvent(ctx, "resume_failed"))
	}
	agent, err := r.Sandboxes.Agent(ctx, record)
	if err == nil {
		// Read the record again: Agent may have rebooted the sandbox, and a new agent would run the command a second time.
		record, err = r.Sandboxes.Get(ctx, r.task.Project, r.task.SandboxID)
	}
	if err == nil && record.Reboots > r.task.Reboots {
		err = fail(sandboxLost, "the task's processes did not survive a fresh boot of sandbox %s: %s", record.ID,
			r.lastEvent(ctx, append([]string{"paused", "rolled_back"}, sandbox.SuspensionEvents...)...))
	}
	return agent, record, err
}

// awaitResume returns the record of the task's sandbox. Resuming a suspended sandbox
// at once would take back the memory that the server has just had to free.
func (r *run) awaitResume(ctx context.Context) (model.Sandbox, error) {
	for began := time.Now(); ; {
		record, err := r.Sandboxes.Get(ctx, r.task.Project, r.task.SandboxID)
		waitsForRoom := record.State == model.Suspended && !record.Asleep
		if err != nil || !waitsForRoom || time.Since(began) > resumeTimeout || r.active.Err() != nil {
			return record, err
		}
		if err := wait.For(ctx, resumePoll); err != nil {
			return record, err
		}
	}
}

func (r *run) lastEvent(ctx context.Context, kinds ...string) string {
	return cmp.Or(r.findEvent(ctx, kinds...).Message, "its log does not say why")
}

// findEvent returns the latest of those kinds in the sandbox's log, if there is one.
func (r *run) findEvent(ctx context.Context, kinds ...string) model.Event {
	log, _ := r.Sandboxes.Logs(ctx, r.task.Project, r.task.SandboxID, r.task.CreatedAt, 2*db.MaxEvents)
	for _, event := range slices.Backward(log) {
		if slices.Contains(kinds, event.Kind) {
			return event
		}
	}
	return model.Event{}
}
