package policy

import (
	"context"
	"time"

	"cubby/internal/model"
	"cubby/internal/service/project"
	"cubby/internal/service/sandbox"
)

// CheckGrant returns the error that would keep an escalation's sandbox from being created.
func (s *Service) CheckGrant(ctx context.Context, requester project.Caller, e model.Escalation) error {
	_, err := s.admitGrant(ctx, requester, e)
	return err
}

// CreateGrant is Create for an approved escalation. The sandbox gets the given id, and ends with the escalation.
func (s *Service) CreateGrant(ctx context.Context, e model.Escalation, id string) (model.Sandbox, error) {
	requester, err := s.LoadCaller(ctx, e.Project, e.Requester)
	if err != nil {
		return model.Sandbox{}, err
	}
	request, err := s.admitGrant(ctx, requester, e)
	if err != nil {
		return model.Sandbox{}, err
	}
	request.ID = id
	trust := &request.Settings.Trust
	trust.Escalation, trust.EndsBy = e.ID, endAfter(*trust, e.Duration)
	return s.Sandboxes.Create(ctx, request)
}

// admitGrant lends the requester the escalation's profile, for this sandbox alone.
func (s *Service) admitGrant(ctx context.Context, requester project.Caller, e model.Escalation) (sandbox.CreateRequest, error) {
	requester.Profiles = []string{e.Profile}
	return s.admit(ctx, requester, sandbox.CreateRequest{Profile: e.Profile, Template: e.Template, Timeout: &e.Duration})
}

// endAfter returns the time that lies lifetime from now, or the trust's own end if that is earlier.
func endAfter(trust model.Trust, lifetime time.Duration) time.Time {
	return trust.Bound(model.Now().Add(lifetime))
}
