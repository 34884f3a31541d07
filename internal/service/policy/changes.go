package policy

import (
	"cmp"
	"context"

	"cubby/internal/model"
	"cubby/internal/service/project"
	"cubby/internal/service/template"
)

// A sandbox's profile binds it for life, whoever asks for a change.

// CheckResize refuses a size beyond a sandbox's profile.
func (s Set) CheckResize(record model.Sandbox, asked model.Size) error {
	if asked == (model.Size{}) {
		return nil
	}
	own, err := s.Of(record)
	if own == nil {
		return err
	}
	return own.checkSize(record.Spec.Size, asked)
}

// CheckRollback refuses a snapshot that the caller could not create a sandbox of this profile from.
func (s *Service) CheckRollback(ctx context.Context, caller project.Caller, record model.Sandbox, name string, to model.Source) error {
	own, err := s.Of(record)
	if own == nil {
		return err
	}
	if err := own.checkSnapshot(caller, name, to); err != nil {
		return err
	}
	if !to.Spec.Snapshot.HasMemory() {
		err = s.CheckIsolation(ctx, record) // Files alone keep the sandbox's runtime.
	} else if err = s.checkRuntime(ctx, record.Project, own, to.Spec.Runtime); err == nil {
		err = s.bindEmulation(ctx, record)
	}
	return cmp.Or(err, own.checkSize(record.Spec.Size, to.Spec.Size))
}

// NarrowEgress gives what a sandbox may reach once its network is replaced.
func (s Set) NarrowEgress(record model.Sandbox, asked model.Egress) (model.Egress, error) {
	own, err := s.Of(record)
	if own == nil {
		return asked, err
	}
	return own.narrowEgress(asked)
}

// CheckCopy refuses a fork or a snapshot that would outlive an escalation.
func CheckCopy(record model.Sandbox) error {
	if record.Settings.Trust.Escalation != "" {
		return Forbid("sandbox %s was granted by an escalation and ends with it, so it has no forks or snapshots; download the files that you need", record.ID)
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
