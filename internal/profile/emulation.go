package profile

import (
	"context"

	"cubby/internal/cluster"
	"cubby/internal/runtime"
	"cubby/internal/store"
)

// forbidsEmulation reports whether a profile asks for a hardware boundary, by its runtime or by its template's.
func (s *Service) forbidsEmulation(ctx context.Context, projectID string, p *Profile) (bool, error) {
	floor, err := s.floor(ctx, projectID, p)
	return floor == runtime.MicroVM && !p.AllowEmulation, err
}

// bindEmulation holds a sandbox's next machine to its profile as that is today.
func (s *Service) bindEmulation(ctx context.Context, record store.Sandbox) error {
	own := s.Set[record.Settings.Trust.Profile]
	if own == nil {
		return nil
	}
	forbid, err := s.forbidsEmulation(ctx, record.Project, own)
	if err != nil || forbid == record.Settings.Trust.ForbidEmulation {
		return err
	}
	var refusal error
	if forbid && record.Emulated {
		refusal = runtime.ErrEmulated
	}
	// One that runs goes on, which it could not do after a restart if it were bound.
	if refusal != nil && record.State != store.Paused {
		return refusal
	}
	err = s.Sandboxes.SetForbidEmulation(ctx, record.Project, record.ID, forbid)
	if cluster.Redirect(err) != "" {
		// Only its owner may change the record, so its last machine must stand for the next.
		return refusal
	}
	return err
}
