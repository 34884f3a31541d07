package policy

import (
	"cmp"
	"context"

	"cubby/internal/host/runtime"
	"cubby/internal/model"
	"cubby/internal/service/project"
	"cubby/internal/service/sandbox"
	"cubby/internal/util/apierr"
)

// chooseRuntime returns the requested runtime, or else the profile's, or else the template's.
func (s *Service) chooseRuntime(
	ctx context.Context, caller project.Caller, chosen *Profile, own model.MachineSpec, asked string,
) (string, error) {
	name := cmp.Or(asked, own.Runtime)
	var err error
	if chosen == nil {
		err = project.CheckRuntime(caller.Project, name)
	} else {
		name = cmp.Or(asked, chosen.Runtime, own.Runtime)
		err = s.checkRuntime(ctx, caller.Project, chosen, name)
	}
	switch {
	case err != nil:
		return "", err
	case name != own.Runtime && own.Snapshot.HasMemory():
		return "", apierr.New(apierr.Invalid, "a snapshot with memory keeps its runtime, which is %s; "+
			"take one with memory: false to start it under %s", own.Runtime, name)
	}
	return name, s.Sandboxes.CheckRuntime(ctx, name)
}

// weakestRuntime returns the weakest runtime that a profile allows now.
func (s *Service) weakestRuntime(ctx context.Context, projectID string, p *Profile) (string, error) {
	if p == nil {
		return model.GVisor, nil
	}
	if p.Runtime != "" || p.Template == "" {
		return cmp.Or(p.Runtime, model.GVisor), nil
	}
	// The operator then chose the isolation by choosing the template. A deleted template sets no minimum.
	own, err := s.Templates.RuntimeOf(ctx, projectID, p.Template)
	switch {
	case err == nil && sandbox.IsWeaker(model.GVisor, own):
		return own, nil
	case err == nil || apierr.Is(err, apierr.NotFound):
		return model.GVisor, nil
	}
	return "", err
}

func (s *Service) checkRuntime(ctx context.Context, projectID string, p *Profile, name string) error {
	floor, err := s.weakestRuntime(ctx, projectID, p)
	switch {
	case err != nil:
		return err
	case p.Runtime == name:
	case p.Runtime != "":
		return Forbid("the profile %s allows only the runtime %s, not %s", p.Name, p.Runtime, name)
	case name == model.Container:
		return Forbid("the runtime %s shares the host's kernel, and the profile %s does not name it; "+
			"ask for the runtime %s, or use a profile that has runtime: %[1]s",
			name, p.Name, model.GVisor)
	case sandbox.IsWeaker(name, floor):
		return Forbid("the profile %s allows no runtime weaker than its template's, which is %s", p.Name, floor)
	}
	return nil
}

// checkIsolation refuses a new machine to a sandbox whose profile has since been given a stronger runtime,
// or has since stopped allowing emulation.
func (s *Service) checkIsolation(ctx context.Context, record model.Sandbox) error {
	name, has := record.Settings.Trust.Profile, record.Spec.Runtime
	least, err := s.weakestRuntime(ctx, record.Project, s.Set[name])
	if err != nil {
		return err
	}
	if name != "" && sandbox.IsWeaker(has, least) {
		return Forbid("sandbox %s has the runtime %s, which its profile %s no longer allows; create a new one, "+
			"or have the operator put the profile back", record.ID, has, name)
	}
	return s.bindEmulation(ctx, record)
}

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
