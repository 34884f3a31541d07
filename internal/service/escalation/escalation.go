// Package escalation gives a caller a sandbox of a stronger profile for a while,
// if policy or a person agrees.
//
// A record moves from one status to the next only if it is still in the first,
// so of two who decide at once, one wins.
package escalation

import (
	"context"
	"errors"
	"slices"
	"time"

	"cubby/internal/model"
	"cubby/internal/service/policy"
	"cubby/internal/service/project"
	"cubby/internal/service/sandbox"
	"cubby/internal/storage/db"
	"cubby/internal/util/apierr"
	"cubby/internal/util/workgroup"
)

// These are the actors of the steps that no caller takes.
const (
	byPolicy = "policy"
	byServer = "server"
)

type Config struct {
	Store     *db.Store
	Sandboxes sandbox.Service
	Profiles  *policy.Service
	// IsLeader reports whether this server does the clean-up that only one node should do.
	IsLeader func() bool
}

// Service takes escalations from their request to their end.
type Service struct {
	Config
	work *workgroup.Group
}

// Start begins to watch the escalations that are open.
func Start(ctx context.Context, config Config) *Service {
	s := &Service{Config: config, work: workgroup.New(ctx)}
	s.work.Go(s.sweep)
	return s
}

// Close stops the background work. A granted sandbox still ends, by its own deadline.
func (s *Service) Close() error {
	s.work.Close()
	return nil
}

// Get finds an escalation that the caller may see.
func (s *Service) Get(ctx context.Context, caller project.Caller, id string) (model.Escalation, error) {
	e, err := s.Store.Escalation(ctx, caller.Project, id)
	if errors.Is(err, db.ErrNotFound) || err == nil && !caller.Owns(e.Requester) {
		return model.Escalation{}, apierr.New(apierr.NotFound,
			"escalation %.64q was not found; `cubby escalation list` shows those that exist", id)
	}
	if err != nil {
		return e, err
	}
	return s.reconcile(ctx, e)
}

// Approve grants a pending escalation, and returns once it has its sandbox or has failed.
func (s *Service) Approve(ctx context.Context, caller project.Caller, id, note string) (model.Escalation, error) {
	e, err := s.decide(ctx, caller, id, model.EscalationApproved, note)
	if err != nil {
		return e, err
	}
	return s.grant(e)
}

// Deny refuses a pending escalation.
func (s *Service) Deny(ctx context.Context, caller project.Caller, id, note string) (model.Escalation, error) {
	return s.decide(ctx, caller, id, model.EscalationDenied, note)
}

func (s *Service) decide(
	ctx context.Context, caller project.Caller, id string, verdict model.EscalationStatus, note string,
) (model.Escalation, error) {
	e, err := s.Get(ctx, caller, id)
	switch {
	case err != nil:
		return e, err
	case verdict == model.EscalationApproved && caller.ID() == e.Requester:
		return e, apierr.New(apierr.Forbidden,
			"%s asked for this escalation, and so cannot approve it; that takes another key, an admin's", caller.ID())
	case !caller.Admin:
		return e, apierr.New(apierr.Forbidden, "only an admin's key decides on an escalation; release it to withdraw it")
	case e.Status != model.EscalationPending:
		return e, apierr.New(apierr.Conflict, "escalation %s is %s, not pending", e.ID, e.Status)
	}
	if err := checkText("note", note); err != nil {
		return e, err
	}
	return s.move(ctx, e, verdict, caller.ID(), note)
}

// Release kills the granted sandbox, or withdraws the request. An escalation that has ended stays as it is.
func (s *Service) Release(ctx context.Context, caller project.Caller, id string) (model.Escalation, error) {
	e, err := s.Get(ctx, caller, id)
	switch {
	case err != nil:
		return e, err
	case e.Status == model.EscalationApproved:
		return e, apierr.New(apierr.Conflict, "the sandbox of escalation %s is being made; release it once it is granted", e.ID)
	case e.Status == model.EscalationPending:
		return s.move(ctx, e, model.EscalationReleased, caller.ID(), "Withdrawn before a decision")
	case e.Status == model.EscalationGranted:
		return s.finish(ctx, e, model.EscalationReleased, caller.ID(), "")
	}
	return e, nil
}

// finish kills the sandbox first, so that an escalation which has ended never has one.
func (s *Service) finish(
	ctx context.Context, e model.Escalation, status model.EscalationStatus, by, note string,
) (model.Escalation, error) {
	if e.Sandbox != "" {
		if err := s.Sandboxes.Kill(ctx, e.Project, e.Sandbox); err != nil && !apierr.Is(err, apierr.NotFound) {
			return e, err
		}
	}
	moved, err := s.move(ctx, e, status, by, note)
	if apierr.Is(err, apierr.Conflict) {
		return s.Store.Escalation(ctx, e.Project, e.ID)
	}
	return moved, err
}

func (s *Service) move(
	ctx context.Context, e model.Escalation, to model.EscalationStatus, by, note string,
) (model.Escalation, error) {
	moved := step(e, to, by, note)
	err := s.Store.MoveEscalation(ctx, e.Status, moved)
	if errors.Is(err, db.ErrNotFound) {
		err = apierr.New(apierr.Conflict, "escalation %s has just changed, and is no longer %s", e.ID, e.Status)
	}
	return moved, err
}

func step(e model.Escalation, to model.EscalationStatus, by, note string) model.Escalation {
	if to != model.EscalationPending && to != model.EscalationGranted {
		e.ExpiresAt = time.Time{}
	}
	e.Status, e.Steps = to, append(slices.Clip(e.Steps), model.EscalationStep{At: model.Now(), Status: to, By: by, Note: note})
	return e
}
