package policy

import (
	"context"
	"errors"
	"strings"

	"cubby/internal/model"
	"cubby/internal/service/project"
	"cubby/internal/service/sandbox"
	"cubby/internal/storage/db"
	"cubby/internal/util/apierr"
)

// SandboxAsCaller returns the identity with which a sandbox calls the API at its gateway, if its profile allows that.
func (s *Service) SandboxAsCaller(ctx context.Context, projectID, id string) (project.Caller, error) {
	record, err := s.Sandboxes.Get(ctx, projectID, id)
	if err != nil {
		return project.Caller{}, err
	}
	own := s.Set[record.Settings.Trust.Profile]
	if own == nil || !own.GatewayAPI {
		return project.Caller{}, Forbid("this sandbox's profile does not offer the API at the gateway; " +
			"see gateway-api in the server's profiles")
	}
	return project.Caller{Key: model.Key{Project: record.Project, Profiles: own.GatewayProfiles}, Sandbox: &record}, nil
}

// LoadCaller returns the current state of the caller with an ID, for work that is done later on its behalf.
func (s *Service) LoadCaller(ctx context.Context, projectID, id string) (caller project.Caller, err error) {
	if kind, name, _ := strings.Cut(id, ":"); kind == "key" {
		caller, err = project.LoadCaller(ctx, s.Store, projectID, name)
	} else {
		caller, err = s.SandboxAsCaller(ctx, projectID, name)
	}
	if errors.Is(err, db.ErrNotFound) || apierr.Is(err, apierr.NotFound) {
		err = apierr.New(apierr.Forbidden, "%s, which asked for this, has been revoked or has ended", id)
	}
	return caller, err
}

// Sandbox returns a sandbox that the caller may see. Any other is reported as not found.
func (s *Service) Sandbox(ctx context.Context, caller project.Caller, id string) (model.Sandbox, error) {
	record, err := s.Sandboxes.Get(ctx, caller.Project, id)
	if err == nil && !caller.Owns(record.Settings.Trust.Creator) {
		return model.Sandbox{}, sandbox.NotFound(id)
	}
	return record, err
}
