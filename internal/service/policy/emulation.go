package policy

import (
	"context"

	"cubby/internal/host/runtime"
	"cubby/internal/model"
)

// forbidsEmulation reports whether a profile asks for a hardware boundary, by its runtime or by its template's.
func (s *Service) forbidsEmulation(ctx context.Context, projectID string, p *Profile) (bool, error) {
	floor, err := s.floor(ctx, projectID, p)
	return floor == model.MicroVM && !p.AllowEmulation, err
}

// bindEmulation holds a sandbox's next machine to its profile as that is today.
func (s *Service) bindEmulation(ctx context.Context, record model.Sandbox) error {
	own := s.Set[record.Settings.Trust.Profile]
	if own == nil {
		return nil
	}
	forbid, err := s.forbidsEmulation(ctx, record.Project, own)
	if err != nil || forbid == record.Settings.Trust.ForbidEmulation {
		return err
	}
	// One that runs goes on, which it could not do after a restart if it were bound.
	if forbid && record.Emulated && record.State != model.Paused {
		return runtime.ErrEmulated
	}
	return s.Sandboxes.SetForbidEmulation(ctx, record.Project, record.ID, forbid)
}
