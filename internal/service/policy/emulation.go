package policy

import (
	"context"

	"cubby/internal/host/runtime"
	"cubby/internal/model"
)

// forbidsEmulation reports whether a profile asks for a hardware boundary, by its runtime or by its template's.
func (s *Service) forbidsEmulation(ctx context.Context, projectID string, p *Profile) (bool, error) {
	floor, err := s.weakestRuntime(ctx, projectID, p)
	return floor == model.MicroVM && !p.AllowEmulation, err
}

// bindEmulation applies the profile's current rule on emulation to a sandbox's next machine.
func (s *Service) bindEmulation(ctx context.Context, record model.Sandbox) error {
	own := s.Set[record.Settings.Trust.Profile]
	if own == nil {
		return nil
	}
	forbid, err := s.forbidsEmulation(ctx, record.Project, own)
	if err != nil || forbid == record.Settings.Trust.ForbidEmulation {
		return err
	}
	// A running emulated sandbox keeps its setting, or it could not be restored after a restart of the server.
	if forbid && record.Emulated && record.State != model.Paused {
		return runtime.ErrEmulated
	}
	return s.Sandboxes.SetForbidEmulation(ctx, record.Project, record.ID, forbid)
}
