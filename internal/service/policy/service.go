package policy

import (
	"cmp"
	"context"
	"errors"
	"time"

	"cubby/internal/model"
	"cubby/internal/service/project"
	"cubby/internal/service/sandbox"
	"cubby/internal/storage/db"
)

// Service is the top layer of a server's sandbox.Service. It applies the profiles to each operation that they limit,
// and passes the other operations through. A sandbox's profile binds it for life, whoever asks for a change.
//
// Create, CheckCreate and Rollback need a caller in their context (project.WithCaller), and fail without one.
type Service struct {
	Set
	Sandboxes
	Store     *db.Store
	Templates Templates
}

// Sandboxes is the layer below: the cluster's router, or the local manager.
type Sandboxes = sandbox.Service

// Templates resolves the names in a request. It is implemented by template.Service.
type Templates interface {
	Resolve(ctx context.Context, project, name string) (model.Source, error)
	ResolveSnapshot(ctx context.Context, project, name string) (model.Source, error)
	RuntimeOf(ctx context.Context, project, name string) (string, error)
}

var errNoCaller = errors.New("the request has no caller, so no profile can be applied to it")

// CheckCreate returns the request that Create would pass to the layer below, or Create's refusal. It creates nothing.
func (s *Service) CheckCreate(ctx context.Context, request sandbox.CreateRequest) (sandbox.CreateRequest, error) {
	caller, found := project.CallerIn(ctx)
	if !found {
		return sandbox.CreateRequest{}, errNoCaller
	}
	return s.admit(ctx, caller, request)
}

// Create starts a sandbox in the caller's project, within the profile that the request names.
func (s *Service) Create(ctx context.Context, request sandbox.CreateRequest) (model.Sandbox, error) {
	admitted, err := s.CheckCreate(ctx, request)
	if err != nil {
		return model.Sandbox{}, err
	}
	return s.Sandboxes.Create(ctx, admitted)
}

// Connect refuses a size beyond the sandbox's profile, and resumes no sandbox that its profile no longer allows.
func (s *Service) Connect(
	ctx context.Context, projectID, id string, request sandbox.ConnectRequest,
) (_ model.Sandbox, resumed bool, _ error) {
	record, err := s.Get(ctx, projectID, id)
	switch {
	case err == nil:
		err = s.checkConnect(ctx, record, request.Size)
	case request.Size == model.Size{}:
		err = nil // The sandbox may still be starting, which the layer below waits for.
	}
	if err != nil {
		return model.Sandbox{}, false, err
	}
	return s.Sandboxes.Connect(ctx, projectID, id, request)
}

func (s *Service) checkConnect(ctx context.Context, record model.Sandbox, size model.Size) error {
	if size != (model.Size{}) {
		own, err := s.profileOf(record)
		if own != nil {
			err = own.checkSize(record.Spec.Size, size)
		}
		if err != nil {
			return err
		}
	}
	if record.State != model.Paused {
		return nil
	}
	return s.checkIsolation(ctx, record)
}

// Fork refuses a sandbox that an escalation granted, or that its profile no longer allows.
func (s *Service) Fork(ctx context.Context, projectID, id string, count int, timeout *time.Duration) ([]sandbox.Fork, error) {
	record, err := s.Copyable(ctx, projectID, id)
	if err != nil {
		return nil, err
	}
	if err := s.checkIsolation(ctx, record); err != nil {
		return nil, err
	}
	return s.Sandboxes.Fork(ctx, projectID, id, count, timeout)
}

// Snapshot refuses a sandbox that an escalation granted.
func (s *Service) Snapshot(ctx context.Context, projectID, id string, request sandbox.SnapshotRequest) (model.Build, error) {
	if _, err := s.Copyable(ctx, projectID, id); err != nil {
		return model.Build{}, err
	}
	return s.Sandboxes.Snapshot(ctx, projectID, id, request)
}

// Copyable returns a sandbox's record, unless a fork or a snapshot of the sandbox would outlive an escalation.
func (s *Service) Copyable(ctx context.Context, projectID, id string) (model.Sandbox, error) {
	record, err := s.Get(ctx, projectID, id)
	if err == nil && record.Settings.Trust.Escalation != "" {
		err = Forbid("sandbox %s was granted by an escalation and ends with it, so it has no forks or snapshots; "+
			"download the files that you need", record.ID)
	}
	return record, err
}

// Rollback refuses a snapshot from which the caller could not create a sandbox of the same profile.
func (s *Service) Rollback(ctx context.Context, projectID, id string, to model.Source) (model.Sandbox, error) {
	return s.rollback(ctx, projectID, id, cmp.Or(to.Alias, to.TemplateID), to)
}

// RollbackByName is Rollback for a name that a user gave. Errors repeat that name, and so reveal no other.
func (s *Service) RollbackByName(ctx context.Context, projectID, id, snapshot string) (model.Sandbox, error) {
	to, err := s.Templates.ResolveSnapshot(ctx, projectID, snapshot)
	if err != nil {
		return model.Sandbox{}, err
	}
	return s.rollback(ctx, projectID, id, snapshot, to)
}

func (s *Service) rollback(ctx context.Context, projectID, id, name string, to model.Source) (model.Sandbox, error) {
	caller, found := project.CallerIn(ctx)
	if !found {
		return model.Sandbox{}, errNoCaller
	}
	record, err := s.Get(ctx, projectID, id)
	if err != nil {
		return model.Sandbox{}, err
	}
	if err := s.checkRollback(ctx, caller, record, name, to); err != nil {
		return model.Sandbox{}, err
	}
	return s.Sandboxes.Rollback(ctx, projectID, id, to)
}

func (s *Service) checkRollback(
	ctx context.Context, caller project.Caller, record model.Sandbox, name string, to model.Source,
) error {
	own, err := s.profileOf(record)
	if own == nil {
		return err
	}
	if err := own.checkSnapshot(caller, name, to); err != nil {
		return err
	}
	if to.Spec.Snapshot.HasMemory() {
		if err := s.checkRuntime(ctx, record.Project, own, to.Spec.Runtime); err != nil {
			return err
		}
		err = s.bindEmulation(ctx, record)
	} else {
		err = s.checkIsolation(ctx, record) // Files alone keep the sandbox's runtime.
	}
	return cmp.Or(err, own.checkSize(record.Spec.Size, to.Spec.Size))
}

// SetEgress narrows the new settings to the sandbox's profile, and refuses those that go beyond it.
func (s *Service) SetEgress(ctx context.Context, projectID, id string, egress model.Egress) error {
	record, err := s.Get(ctx, projectID, id)
	if err != nil {
		return err
	}
	own, err := s.profileOf(record)
	if own != nil {
		egress, err = own.narrowEgress(egress)
	}
	if err != nil {
		return err
	}
	return s.Sandboxes.SetEgress(ctx, projectID, id, egress)
}
