package task

import (
	"context"
	"errors"
	"io"
	"net/url"
	"slices"
	"strings"
	"time"

	"cubby/internal/model"
	"cubby/internal/proto/rest"
	"cubby/internal/service/project"
	"cubby/internal/storage/db"
	"cubby/internal/util/apierr"
	"cubby/internal/util/ids"
)

// find returns a task that the caller may see. Any other task is reported as not found.
func (s *Service) find(ctx context.Context, caller project.Caller, id string) (model.Task, error) {
	task, err := model.Task{}, db.ErrNotFound
	if ids.Valid(id) {
		task, err = s.Store.Task(ctx, caller.Project, id)
	}
	if errors.Is(err, db.ErrNotFound) || db.IgnoreDamage(err) == nil && !caller.Owns(task.Owner) {
		return model.Task{}, apierr.New(apierr.NotFound, "task %.64q was not found; `cubby task list` shows those that are kept",
			id)
	}
	return task, err
}

// Get returns one of the caller's tasks.
func (s *Service) Get(ctx context.Context, caller project.Caller, id string) (rest.Task, error) {
	task, err := s.find(ctx, caller, id)
	if err != nil {
		return rest.Task{}, err
	}
	return s.describe(task), nil
}

// List returns one page of the caller's tasks, and the next page's token. No statuses means all.
func (s *Service) List(
	ctx context.Context, caller project.Caller, statuses []string, session string, page db.Page,
) ([]rest.Task, string, error) {
	known := []string{queued, running, succeeded, failed, cancelled, timedOut}
	for _, status := range statuses {
		if !slices.Contains(known, status) {
			return nil, "", apierr.New(apierr.Invalid, "status is %.50q, and must be one of %s",
				status, strings.Join(known, ", "))
		}
	}
	filter := db.TaskFilter{
		Project: caller.Project, Owner: caller.OnlyCreator(), Session: session,
		Statuses: slices.Compact(slices.Sorted(slices.Values(statuses))),
	}
	tasks, next, err := s.Store.Tasks(ctx, filter, page)
	described := make([]rest.Task, len(tasks))
	for i, task := range tasks {
		described[i] = s.describe(task)
	}
	return described, next, err
}

// Artifact opens an artifact of a task that has ended.
func (s *Service) Artifact(
	ctx context.Context, caller project.Caller, id, name string,
) (model.TaskArtifact, io.ReadSeekCloser, error) {
	task, err := s.find(ctx, caller, id)
	artifact, found := findArtifact(task.Outcome.Artifacts, name)
	switch {
	case err != nil:
		return artifact, nil, err
	case !task.Ended():
		return artifact, nil, apierr.New(apierr.Conflict, "task %s is %s, and has artifacts only once it has ended",
			id, task.Status)
	case !found:
		return artifact, nil, apierr.New(apierr.NotFound, "task %s has no artifact %.200q", id, name)
	}
	content, err := s.openArtifact(ctx, task, artifact)
	return artifact, content, err
}

func (s *Service) describe(task model.Task) rest.Task {
	described := rest.Task{
		ID: task.ID, Project: task.Project, Owner: task.Owner, Status: rest.TaskStatus(task.Status), Command: task.Command,
		Template: task.Place.Template, Profile: task.Place.Profile, Runtime: task.Place.Runtime,
		Session: task.Session, Metadata: task.Metadata,
		SandboxID: task.SandboxID, Resumed: task.Resumed, Attempt: task.Attempt, Retries: task.Retries,
		CreatedAt: task.CreatedAt, StartedAt: timeIfAny(task.StartedAt),
		EndedAt: timeIfAny(task.EndedAt), Deadline: task.Deadline,
		EventsURL: "/api/tasks/" + task.ID + "/events", OutputBytes: task.Log.OutputBytes, Artifacts: []rest.TaskArtifact{},
		Webhook: describeDelivery(task),
	}
	if r := s.runOf(task.ID); r != nil && task.Status == queued {
		described.WaitingFor = r.ticket.waitingFor()
	}
	if !task.Ended() {
		return described
	}
	described.ExpiresAt = new(task.EndedAt.Add(s.Retention))
	described.ExitCode, described.Error = task.Outcome.ExitCode, describeFailure(task.Outcome)
	for _, artifact := range task.Outcome.Artifacts {
		address := url.URL{Path: "/api/tasks/" + task.ID + "/artifacts/" + artifact.Path}
		described.Artifacts = append(described.Artifacts, rest.TaskArtifact{
			Path: artifact.Path, SizeBytes: artifact.Size, Sha256: artifact.SHA256, URL: address.EscapedPath(),
		})
	}
	return described
}

func describeFailure(outcome model.TaskOutcome) *rest.TaskError {
	if outcome.Code == "" {
		return nil
	}
	return &rest.TaskError{Code: outcome.Code, Message: outcome.Message}
}

func timeIfAny(at time.Time) *time.Time {
	if at.IsZero() {
		return nil
	}
	return &at
}
