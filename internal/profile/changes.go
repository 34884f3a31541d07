package profile

import (
	"cmp"
	"context"

	"cubby/internal/project"
	"cubby/internal/runtime"
	"cubby/internal/store"
	"cubby/internal/template"
)

// A sandbox's profile binds it for life, whoever asks for a change.

// CheckResize refuses a size beyond a sandbox's profile.
func (s Set) CheckResize(record store.Sandbox, asked runtime.Size) error {
	if asked == (runtime.Size{}) {
		return nil
	}
	own, err := s.Of(record)
	if own == nil {
		return err
	}
	return own.checkSize(record.Blueprint.Size, asked)
}

// CheckRollback refuses a snapshot that the caller could not create a sandbox of this profile from.
func (s *Service) CheckRollback(ctx context.Context, caller project.Caller, record store.Sandbox, name string, to store.Source) error {
	own, err := s.Of(record)
	if own == nil {
		return err
	}
	if err := own.checkSnapshot(caller, name, to); err != nil {
		return err
	}
	if !to.Blueprint.Snapshot.HasMemory() {
		err = s.CheckIsolation(ctx, record) // Files alone keep the sandbox's runtime.
	} else if err = s.checkRuntime(ctx, record.Project, own, to.Blueprint.Runtime); err == nil {
		err = s.bindEmulation(ctx, record)
	}
	return cmp.Or(err, own.checkSize(record.Blueprint.Size, to.Blueprint.Size))
}

// NarrowEgress gives what a sandbox may reach once its network is replaced.
func (s Set) NarrowEgress(record store.Sandbox, asked store.Egress) (store.Egress, error) {
	own, err := s.Of(record)
	if own == nil {
		return asked, err
	}
	return own.narrowEgress(asked)
}

// CheckCopy refuses a fork or a snapshot that would outlive an escalation.
func CheckCopy(record store.Sandbox) error {
	if record.Settings.Trust.Escalation != "" {
		return Forbid("sandbox %s was granted by an escalation and ends with it, so it has no forks or snapshots; download the files that you need", record.ID)
	}
	return nil
}

// CheckOwnSnapshot hides a snapshot that another caller took.
func CheckOwnSnapshot(caller project.Caller, name string, source store.Source) error {
	if !caller.Owns(source.Blueprint.SavedBy.Owner) {
		return template.NotFound(name)
	}
	return nil
}
