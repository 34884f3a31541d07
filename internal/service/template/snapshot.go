package template

import (
	"context"
	"errors"
	"time"

	"github.com/google/uuid"

	"cubby/internal/model"
	"cubby/internal/service/project"
	"cubby/internal/service/sandbox"
	"cubby/internal/storage/db"
	"cubby/internal/util/apierr"
	"cubby/internal/util/ids"
)

// SnapshotID is how clients name a snapshot. It is valid wherever a template's name is.
func SnapshotID(build model.Build) string {
	if build.Template.Name == build.Template.ID {
		return build.Template.ID + ":" + build.Tag
	}
	return build.Template.Project + "/" + build.Template.Name + ":" + build.Tag
}

// Snapshot saves a running sandbox as a build of the template with that name,
// which may be empty.
func (s *Service) Snapshot(ctx context.Context, caller project.Caller, sandboxID, name string, asked sandbox.SaveOptions) (model.Build, error) {
	templateID := ids.New()
	ref := reference{name: templateID}
	if name != "" {
		var err error
		if ref, err = parseReference(caller.Project, name); err != nil {
			return model.Build{}, err
		}
	}
	taken := apierr.New(apierr.Conflict, "%s is the name of a template, or of another key's snapshot; choose another for the snapshot", ref.name)
	if s.builtIns[ref.name] != nil {
		return model.Build{}, taken
	}
	if err := s.Store.CheckStorage(ctx, caller.Project); err != nil {
		return model.Build{}, err
	}
	build := model.Build{
		ID: uuid.NewString(), Tag: ref.tagOrDefault(), SourceSandbox: sandboxID,
		Template: model.Template{ID: templateID, Project: caller.Project, Name: ref.name, Kind: model.KindSnapshot, Owner: caller.OnlyCreator()},
	}
	err := s.Sandboxes.Snapshot(ctx, caller.Project, sandboxID, asked, func(spec model.MachineSpec) (_ string, err error) {
		spec.SavedBy.Owner = build.Template.Owner
		build.Spec, build.Bytes, build.CreatedAt = spec, spec.Snapshot.Bytes, time.Now().UTC().Truncate(time.Microsecond)
		build, err = s.Store.AddBuild(ctx, build)
		return SnapshotID(build), err
	})
	if errors.Is(err, db.ErrNameTaken) {
		err = taken
	}
	return build, err
}

// Snapshots lists a page of the snapshots that a caller may see. A sandbox or a name, if given, narrows it.
func (s *Service) Snapshots(ctx context.Context, caller project.Caller, sandboxID, name string, page db.Page) ([]model.Build, string, error) {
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
