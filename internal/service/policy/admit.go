package policy

import (
	"cmp"
	"context"

	"cubby/internal/model"
	"cubby/internal/service/project"
	"cubby/internal/service/sandbox"
	"cubby/internal/service/template"
)

// admit completes a request with all that the caller's profile decides, or refuses it.
func (s *Service) admit(
	ctx context.Context, caller project.Caller, request sandbox.CreateRequest,
) (sandbox.CreateRequest, error) {
	chosen, err := s.Choose(caller, request.Profile)
	if err != nil {
		return sandbox.CreateRequest{}, err
	}
	asked, err := sandbox.ParseRuntime(request.Runtime)
	if err != nil {
		return sandbox.CreateRequest{}, err
	}
	if request.Source, err = s.source(ctx, caller, chosen, request.Template); err != nil {
		return sandbox.CreateRequest{}, err
	}
	if request.Source.Spec.Runtime, err = s.chooseRuntime(ctx, caller, chosen, request.Source.Spec, asked); err != nil {
		return sandbox.CreateRequest{}, err
	}
	request.Project = caller.Project
	request.Settings.Trust = model.Trust{Creator: caller.ID(), EndsBy: caller.EndsBy()}
	if request.Settings.Trust.ForbidEmulation, err = s.forbidsEmulation(ctx, caller.Project, chosen); err != nil {
		return sandbox.CreateRequest{}, err
	}
	if request.IdempotencyKey != "" && !caller.Admin {
		// Otherwise the same request from another caller would get this caller's sandbox and tokens.
		request.IdempotencyKey = caller.ID() + "/" + request.IdempotencyKey
	}
	if chosen == nil {
		return request, nil
	}
	if err := chosen.narrow(&request); err != nil {
		return sandbox.CreateRequest{}, err
	}
	err = chosen.limitLifetime(&request)
	return request, err
}

func (s *Service) source(ctx context.Context, caller project.Caller, chosen *Profile, asked string) (model.Source, error) {
	name := cmp.Or(asked, template.Base)
	if chosen == nil {
		return s.Templates.Resolve(ctx, caller.Project, name)
	}
	var own model.Source
	if chosen.Template != "" {
		var err error
		own, err = s.Templates.Resolve(ctx, caller.Project, chosen.Template)
		if own.Spec.SavedBy.Owner != "" {
			// A key could otherwise take a free name, and so choose what other keys run.
			err = Forbid("the template %s of the profile %s is a snapshot that no admin took", chosen.Template, chosen.Name)
		}
		if err != nil || asked == "" {
			return own, err
		}
	}
	source, err := s.Templates.Resolve(ctx, caller.Project, name)
	switch {
	case err != nil || chosen.Template != "" && own.BuildID == source.BuildID:
		return source, err
	case source.Spec.Snapshot.ID != "":
		return source, chosen.checkSnapshot(caller, name, source)
	case chosen.Template != "":
		return source, Forbid("the profile %s allows only the template %s, not %.200s", chosen.Name, chosen.Template, name)
	}
	return source, nil
}

// checkSnapshot keeps a snapshot from passing from one caller, or one profile, to another.
func (p *Profile) checkSnapshot(caller project.Caller, name string, source model.Source) error {
	if err := CheckOwnSnapshot(caller, name, source); err != nil {
		return err
	}
	if saved := source.Spec.SavedBy.Profile; saved != p.Name && (!caller.Admin || p.Template != "") {
		return Forbid("snapshot %.200s was taken under the profile %s, and cannot be used under %s",
			name, cmp.Or(saved, "(none)"), p.Name)
	}
	return nil
}

// narrow fills in what a request leaves to the profile, and refuses what goes beyond the profile.
func (p *Profile) narrow(request *sandbox.CreateRequest) (err error) {
	spec, settings := request.Source.Spec, &request.Settings
	settings.Trust.Profile, settings.Trust.CallsAPI = p.Name, p.GatewayAPI
	if !spec.Snapshot.HasMemory() {
		request.Size = sandbox.OverlaySize(p.Size, request.Size)
	}
	if request.IdleTimeoutByProfile {
		settings.IdleTimeout = p.IdleTimeout
	} else if p.IdleTimeout > 0 && settings.IdleTimeout > p.IdleTimeout {
		return Forbid("the idle timeout is %s, and the profile %s allows %s at most", settings.IdleTimeout, p.Name, p.IdleTimeout)
	}
	for _, mount := range settings.Volumes {
		if !p.Volumes.Has(mount.Name) {
			return Forbid("the profile %s does not allow the volume %s", p.Name, mount.Name)
		}
	}
	settings.Network.HostSources = p.PackageSources
	settings.Network.Egress, err = p.narrowEgress(settings.Network.Egress)
	return cmp.Or(err, p.checkSize(spec.Size, request.Size))
}

func (p *Profile) limitLifetime(request *sandbox.CreateRequest) error {
	if p.MaxLifetime == 0 {
		return nil
	}
	if request.Timeout != nil && *request.Timeout > p.MaxLifetime {
		if !request.TrimTimeout {
			return Forbid("the timeout is %s, and the profile %s allows %s at most", *request.Timeout, p.Name, p.MaxLifetime)
		}
		request.Timeout = new(p.MaxLifetime)
	}
	request.Settings.Trust.EndsBy = endAfter(request.Settings.Trust, p.MaxLifetime)
	return nil
}

// checkSize compares own, overlaid with asked, to the most that the profile allows.
func (p *Profile) checkSize(own, asked model.Size) error {
	size, most := sandbox.OverlaySize(own, asked), sandbox.OverlaySize(own, p.Size)
	if size.CPUs > most.CPUs || size.MemoryMB > most.MemoryMB || size.DiskMB > most.DiskMB {
		return Forbid("that is %d CPUs, %d MB of memory and %d MB of disk, and the profile %s allows %d, %d and %d at most",
			size.CPUs, size.MemoryMB, size.DiskMB, p.Name, most.CPUs, most.MemoryMB, most.DiskMB)
	}
	return nil
}

// CheckOwnSnapshot hides a snapshot that another caller took.
func CheckOwnSnapshot(caller project.Caller, name string, source model.Source) error {
	if !caller.Owns(source.Spec.SavedBy.Owner) {
		return template.NotFound(name)
	}
	return nil
}
