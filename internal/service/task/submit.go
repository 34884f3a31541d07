package task

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"cubby/internal/model"
	"cubby/internal/proto/rest"
	"cubby/internal/service/idempotency"
	"cubby/internal/service/project"
	"cubby/internal/service/sandbox"
	"cubby/internal/service/session"
	"cubby/internal/storage/db"
	"cubby/internal/util/apierr"
	"cubby/internal/util/ids"
)

const (
	defaultTimeout = time.Hour
	// maxUnfinished bounds the tasks of one project that wait or run.
	maxUnfinished = 10_000
)

// Submit stores a task and launches it. A request with the idempotency key and
// hash of an earlier one returns that request's task. The key may be empty.
func (s *Service) Submit(ctx context.Context, caller project.Caller, body rest.NewTask, key, hash string) (rest.Task, error) {
	// A repeat gets its response even if the request would now be rejected.
	if first, repeated, err := s.findRepeat(ctx, caller, key, hash); err != nil || repeated {
		return first, err
	}
	task, in, err := parse(body)
	if err != nil {
		return rest.Task{}, err
	}
	if caller.Sandbox != nil && task.WebhookURL != "" {
		return rest.Task{}, apierr.New(apierr.Forbidden,
			"a sandbox cannot ask for a webhook, which would lead past its network policy")
	}
	task.ID, task.SandboxID, task.Project, task.Owner = ids.New(), ids.New(), caller.Project, caller.ID()
	if task.Place.Headers, err = s.secretHeaders(ctx, caller, task.Place.Profile, body.Secrets); err != nil {
		return rest.Task{}, err
	}
	if err := s.placeInSession(ctx, &task); err != nil {
		return rest.Task{}, err
	}
	request, err := s.Profiles.CheckCreate(project.WithCaller(ctx, caller), s.createRequest(caller, task))
	if err != nil {
		return rest.Task{}, err
	}
	if err := sandbox.CheckRequest(request); err != nil {
		return rest.Task{}, err
	}
	if err := s.checkSecrets(ctx, request); err != nil {
		return rest.Task{}, err
	}
	longest := *request.Timeout
	if shared, err := s.Sandboxes.Get(ctx, task.Project, task.SandboxID); err == nil {
		// A session's sandbox has used up a part of its life.
		longest = min(longest, time.Until(shared.Settings.Trust.Bound(time.Now().Add(2*longest))))
	}
	if task.Deadline, err = chooseDeadline(body, longest); err != nil {
		return rest.Task{}, err
	}
	entry := db.NewTask{Task: task, IdempotencyKey: key, RequestHash: hash}
	if entry.Input, err = json.Marshal(in); err != nil {
		return rest.Task{}, err
	}
	if task.Session != "" {
		defer s.sessions.Lock(sessionOf(task))()
	}
	var stored rest.Task
	err = s.withProjectLock(ctx, caller.Project, func() (err error) {
		stored, err = s.insertLocked(ctx, caller, entry)
		return err
	})
	return stored, err
}

// insertLocked checks again what a concurrent request may have changed, and stores the task.
func (s *Service) insertLocked(ctx context.Context, caller project.Caller, entry db.NewTask) (_ rest.Task, err error) {
	if first, repeated, err := s.findRepeat(ctx, caller, entry.IdempotencyKey, entry.RequestHash); err != nil || repeated {
		return first, err
	}
	task := &entry.Task
	if s.queue.unfinished(task.Project) >= maxUnfinished {
		return rest.Task{}, apierr.New(apierr.TooMany,
			"a project may have %d unfinished tasks at most; wait for some, or cancel them", maxUnfinished)
	}
	if err := s.placeInSession(ctx, task); err != nil {
		return rest.Task{}, err
	}
	task.Status, task.Phase, task.Attempt, task.CreatedAt = queued, waiting, 1, model.Now()
	if entry.Events, err = encodeEvents(&task.Log, statusEvents(model.Task{}, *task)); err != nil {
		return rest.Task{}, err
	}
	if err := s.Store.InsertTask(ctx, entry); err != nil {
		return rest.Task{}, err
	}
	s.launch(*task)
	return s.describe(*task), nil
}

func (s *Service) findRepeat(
	ctx context.Context, caller project.Caller, key, hash string,
) (first rest.Task, repeated bool, err error) {
	if key == "" {
		return first, false, nil
	}
	id, firstHash, err := s.Store.TaskWithKey(ctx, caller.Project, caller.ID(), key)
	switch {
	case errors.Is(err, db.ErrNotFound):
		return first, false, nil
	case err != nil:
		return first, false, err
	}
	if err := idempotency.CheckRepeat(firstHash, hash, true); err != nil {
		return first, false, err
	}
	first, err = s.Get(ctx, caller, id)
	return first, true, err
}

// placeInSession gives a task the sandbox and the options of its session, if the session exists.
func (s *Service) placeInSession(ctx context.Context, task *model.Task) error {
	if task.Session == "" {
		return nil
	}
	shared, err := s.Store.TaskSession(ctx, task.Project, task.Owner, task.Session)
	if errors.Is(err, db.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	if err := session.CheckTask(shared, task.Place); err != nil {
		return err
	}
	task.Place, task.SandboxID = shared.Place, shared.SandboxID
	return nil
}

func chooseDeadline(body rest.NewTask, longest time.Duration) (time.Time, error) {
	from, timeout := model.Now(), min(defaultTimeout, longest)
	switch {
	case body.Deadline != nil && body.TimeoutMs != nil:
		return from, apierr.New(apierr.Invalid, "give deadline or timeoutMs, not both")
	case body.Deadline != nil:
		timeout = body.Deadline.Sub(from)
	case body.TimeoutMs != nil:
		timeout = time.Duration(min(max(*body.TimeoutMs, 0), longest.Milliseconds()+1)) * time.Millisecond
	}
	switch {
	case timeout <= 0:
		return from, apierr.New(apierr.Invalid, "the deadline must lie in the future")
	case timeout > longest:
		return from, apierr.New(apierr.Invalid, "the deadline is further off than the task's sandbox may live, which is %s",
			longest.Round(time.Second))
	}
	return from.Add(timeout), nil
}
