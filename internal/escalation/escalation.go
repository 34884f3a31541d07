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
	"sync"
	"time"

	"cubby/internal/cluster"
	"cubby/internal/fault"
	"cubby/internal/profile"
	"cubby/internal/project"
	"cubby/internal/sandbox"
	"cubby/internal/store"
)

// These take the steps that no caller does.
const (
	byPolicy = "policy"
	byServer = "server"
)

// Config is what a Service is made from.
type Config struct {
	Store     *store.Store
	Sandboxes *sandbox.Manager
	Profiles  *profile.Service
	// Cluster is nil for a server on its own.
	Cluster *cluster.Node
}

// Service runs the lives of escalations.
type Service struct {
	Config
	// ctx ends when Close starts.
	ctx      context.Context
	cancel   context.CancelFunc
	sweeping sync.WaitGroup
}

// Start begins to watch the escalations that are open.
func Start(ctx context.Context, config Config) *Service {
	s := &Service{Config: config}
	s.ctx, s.cancel = context.WithCancel(context.WithoutCancel(ctx))
	s.sweeping.Go(s.sweep)
	return s
}

// Close stops the watching. A granted sandbox has its own deadline.
func (s *Service) Close() error {
	s.cancel()
	s.sweeping.Wait()
	return nil
}

// Get finds an escalation that the caller may see.
func (s *Service) Get(ctx context.Context, caller project.Caller, id string) (store.Escalation, error) {
	e, err := s.Store.Escalation(ctx, caller.Project, id)
	if errors.Is(err, store.ErrNotFound) || err == nil && !caller.Owns(e.Requester) {
		return store.Escalation{}, fault.New(fault.NotFound, "escalation %.64q was not found; `cubby escalation list` shows those that exist", id)
	}
	if err != nil {
		return e, err
	}
	return s.settle(ctx, e)
}

// Approve grants a pending escalation, and returns once it has its sandbox or has failed.
func (s *Service) Approve(ctx context.Context, caller project.Caller, id, note string) (store.Escalation, error) {
	e, err := s.decide(ctx, caller, id, store.EscalationApproved, note)
	if err != nil {
		return e, err
	}
	return s.grant(e)
}

// Deny refuses a pending escalation.
func (s *Service) Deny(ctx context.Context, caller project.Caller, id, note string) (store.Escalation, error) {
	return s.decide(ctx, caller, id, store.EscalationDenied, note)
}

func (s *Service) decide(ctx context.Context, caller project.Caller, id string, verdict store.EscalationStatus, note string) (store.Escalation, error) {
	e, err := s.Get(ctx, caller, id)
	switch {
	case err != nil:
		return e, err
	case verdict == store.EscalationApproved && caller.ID() == e.Requester:
		return e, fault.New(fault.Forbidden, "%s asked for this escalation, and so cannot approve it; that takes another key, an admin's", caller.ID())
	case !caller.Admin:
		return e, fault.New(fault.Forbidden, "only an admin's key decides on an escalation; release it to withdraw it")
	case e.Status != store.EscalationPending:
		return e, fault.New(fault.Conflict, "escalation %s is %s, not pending", e.ID, e.Status)
	}
	if err := checkText("note", note); err != nil {
		return e, err
	}
	return s.move(ctx, e, verdict, caller.ID(), note)
}

// Release destroys the granted sandbox, or withdraws the request. One that is over stays as it is.
func (s *Service) Release(ctx context.Context, caller project.Caller, id string) (store.Escalation, error) {
	e, err := s.Get(ctx, caller, id)
	switch {
	case err != nil:
		return e, err
	case e.Status == store.EscalationApproved:
		return e, fault.New(fault.Conflict, "the sandbox of escalation %s is being made; release it once it is granted", e.ID)
	case e.Status == store.EscalationPending:
		return s.move(ctx, e, store.EscalationReleased, caller.ID(), "Withdrawn before a decision")
	case e.Status == store.EscalationGranted:
		return s.finish(ctx, e, store.EscalationReleased, caller.ID(), "")
	}
	return e, nil
}

// finish destroys the sandbox first, so that a record which is over never has one.
func (s *Service) finish(ctx context.Context, e store.Escalation, status store.EscalationStatus, by, note string) (store.Escalation, error) {
	if e.Sandbox != "" {
		if err := s.Sandboxes.Kill(ctx, e.Project, e.Sandbox); err != nil && !fault.Is(err, fault.NotFound) {
			return e, err
		}
	}
	moved, err := s.move(ctx, e, status, by, note)
	if fault.Is(err, fault.Conflict) {
		return s.Store.Escalation(ctx, e.Project, e.ID)
	}
	return moved, err
}

func (s *Service) move(ctx context.Context, e store.Escalation, to store.EscalationStatus, by, note string) (store.Escalation, error) {
	moved := step(e, to, by, note)
	err := s.Store.MoveEscalation(ctx, e.Status, moved)
	if errors.Is(err, store.ErrNotFound) {
		err = fault.New(fault.Conflict, "escalation %s has just changed, and is no longer %s", e.ID, e.Status)
	}
	return moved, err
}

func step(e store.Escalation, to store.EscalationStatus, by, note string) store.Escalation {
	if to != store.EscalationPending && to != store.EscalationGranted {
		e.ExpiresAt = time.Time{}
	}
	e.Status, e.Steps = to, append(slices.Clip(e.Steps), store.EscalationStep{At: now(), Status: to, By: by, Note: note})
	return e
}

// now is as exact as the store is.
func now() time.Time { return time.Now().UTC().Truncate(time.Microsecond) }
