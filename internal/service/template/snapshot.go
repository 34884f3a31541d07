package template

import (
	"context"
	"errors"

	"github.com/google/uuid"

	"cubby/internal/model"
	"cubby/internal/service/project"
	"cubby/internal/service/sandbox"
	"cubby/internal/storage/db"
	"cubby/internal/util/apierr"
	"cubby/internal/util/ids"
)

// NameSnapshot checks the name for a new snapshot, which may be empty, and returns the request to take it.
func (s *Service) NameSnapshot(
	ctx context.Context, caller project.Caller, name string,
) (request sandbox.SnapshotRequest, err error) {
	templateID := ids.New()
	ref := reference{name: templateID}
	if name != "" {
		if ref, err = parseReference(caller.Project, name); err != nil {
			return request, err
		}
	}
	if s.builtIns[ref.name] != nil {
		return request, sandbox.NameTaken(ref.name)
	}
	return sandbox.SnapshotRequest{
		BuildID: uuid.NewString(), Tag: ref.tagOrDefault(), TemplateID: templateID, Name: ref.name, Owner: caller.OnlyCreator(),
	}, s.Store.CheckStorage(ctx, caller.Project)
}

// Snapshots lists a page of the snapshots that a caller may see. A sandbox or a name, if given, narrows it.
func (s *Service) Snapshots(
	ctx context.Context, caller project.Caller, sandboxID, name string, page db.Page,
) ([]model.Build, string, error) {
	filter := db.SnapshotFilter{Project: caller.Project, Owner: caller.OnlyCreator(), SandboxID: sandboxID}
	if name != "" {
		ref, err := parseReference(caller.Project, name)
		if err != nil {
			return nil, "", err
		}
		filter.Name, filter.Tag = ref.name, ref.tag
	}
	return s.Store.Snapshots(ctx, filter, page)
}

// ResolveSnapshot is Resolve for text that must name a snapshot.
func (s *Service) ResolveSnapshot(ctx context.Context, project, text string) (model.Source, error) {
	source, err := s.Resolve(ctx, project, text)
	if err == nil && source.Spec.Snapshot.ID == "" {
		err = apierr.New(apierr.Invalid, "%s is a template, not a snapshot; `cubby snapshot list` shows the snapshots", text)
	}
	return source, err
}

// Baseline is the snapshot that a sandbox was created from, or nil if its template is a bare image.
func (s *Service) Baseline(ctx context.Context, record model.Sandbox) (*model.MachineSpec, error) {
	build, err := s.Store.Build(ctx, record.Project, record.BuildID)
	if errors.Is(err, db.ErrNotFound) || err == nil && (build.Spec.Snapshot.ID == "" || build.Spec.Image != record.Spec.Image) {
		// A snapshot that has been deleted leaves only the image beneath it to compare with.
		return nil, nil
	}
	return &build.Spec, err
}
