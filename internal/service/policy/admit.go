package policy

import (
	"cmp"
	"context"
	"time"

	"cubby/internal/model"
	"cubby/internal/service/project"
	"cubby/internal/service/sandbox"
	"cubby/internal/service/template"
	"cubby/internal/storage/db"
)

// Service applies a server's profiles.
type Service struct {
	Set
	Store     *db.Store
	Sandboxes sandbox.Service
	Templates *template.Service
}

// Request is a sandbox that a caller would like. Any of its names may be empty.
type Request struct {
	Profile, Template, Runtime string
	// DefaultTemplate takes the place of base if neither the wish nor the profile names one.
	DefaultTemplate string
	// TrimTimeout cuts a timeout to the profile's longest lifetime, instead of refusing it.
	TrimTimeout bool
	// Request holds the rest. Its project, source and trust are left empty.
	Request sandbox.CreateRequest
}

// Admission is a wish that is within its caller's profiles.
type Admission struct {
	Request  sandbox.CreateRequest
	Sessions SessionPolicy
}

// Admit completes a wish with all that its profile decides, or refuses it.
func (s *Service) Admit(ctx context.Context, caller project.Caller, wish Request) (Admission, error) {
	chosen, err := s.Choose(caller, wish.Profile)
	if err != nil {
		return Admission{}, err
	}
	asked, err := sandbox.ParseRuntime(wish.Runtime)
	if err != nil {
		return Admission{}, err
	}
	request := wish.Request
	if request.Source, err = s.source(ctx, caller, chosen, wish); err != nil {
		return Admission{}, err
	}
	if request.Source.Spec.Runtime, err = s.chooseRuntime(ctx, caller, chosen, request.Source.Spec, asked); err != nil {
		return Admission{}, err
	}
	request.Project = caller.Project
	request.Settings.Trust = model.Trust{Creator: caller.ID(), EndsBy: caller.EndsBy()}
	if request.Settings.Trust.ForbidEmulation, err = s.forbidsEmulation(ctx, caller.Project, chosen); err != nil {
		return Admission{}, err
	}
	if request.IdempotencyKey != "" && !caller.Admin {
		// Or the same request from another caller would be answered with this one's tokens.
		request.IdempotencyKey = caller.ID() + "/" + request.IdempotencyKey
	}
	if chosen != nil {
		err = cmp.Or(chosen.narrow(&request), chosen.boundLife(&request, wish.TrimTimeout))
	}
	return Admission{Request: request, Sessions: chosen.SessionPolicy()}, err
}

func (s *Service) source(ctx context.Context, caller project.Caller, chosen *Profile, wish Request) (model.Source, error) {
	fallback := cmp.Or(wish.DefaultTemplate, template.Base)
	if chosen == nil {
		return s.Templates.Resolve(ctx, caller.Project, cmp.Or(wish.Template, fallback))
	}
	var own model.Source
	if chosen.Template != "" {
		var err error
		own, err = s.Templates.Resolve(ctx, caller.Project, chosen.Template)
		if own.Spec.SavedBy.Owner != "" {
			// A key could otherwise take a free name, and so choose what other keys run.
			err = Forbid("the template %s of the profile %s is a snapshot that no admin took", chosen.Template, chosen.Name)
		}
		if err != nil || wish.Template == "" {
			return own, err
		}
	}
	name := cmp.Or(wish.Template, fallback)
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

// checkSnapshot keeps what one caller or profile had from passing to another.
func (p *Profile) checkSnapshot(caller project.Caller, name string, source model.Source) error {
	if err := CheckOwnSnapshot(caller, name, source); err != nil {
		return err
	}
	if saved := source.Spec.SavedBy.Profile; saved != p.Name && (!caller.Admin || p.Template != "") {
		return Forbid("snapshot %.200s was taken under the profile %s, and cannot be used under %s", name, cmp.Or(saved, "(none)"), p.Name)
	}
	return nil
}

// narrow gives a request what it leaves to the profile, and refuses what goes beyond it.
func (p *Profile) narrow(request *sandbox.CreateRequest) (err error) {
	spec, settings := request.Source.Spec, &request.Settings
	settings.Trust.Profile, settings.Trust.CallsAPI = p.Name, p.GatewayAPI
	if !spec.Snapshot.HasMemory() {
		request.Size = sandbox.OverlaySize(p.Size, request.Size)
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

func (p *Profile) boundLife(request *sandbox.CreateRequest, trim bool) error {
	if p.MaxLifetime == 0 {
		return nil
	}
	if request.Timeout != nil && *request.Timeout > p.MaxLifetime {
		if !trim {
			return Forbid("the timeout is %s, and the profile %s allows %s at most", *request.Timeout, p.Name, p.MaxLifetime)
		}
		request.Timeout = new(p.MaxLifetime)
	}
	trust := &request.Settings.Trust
	trust.EndsBy = trust.Bound(time.Now().UTC().Truncate(time.Microsecond).Add(p.MaxLifetime))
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
