package sandbox

import (
	"context"
	"errors"
	"maps"

	"cubby/internal/model"
	"cubby/internal/storage/db"
	"cubby/internal/storage/snapstore"
	"cubby/internal/util/apierr"
	"cubby/internal/util/crashpoint"
	"cubby/internal/util/ids"
)

// SnapshotRequest asks for a snapshot, and names the template build that is to hold it.
type SnapshotRequest struct {
	SaveOptions
	BuildID, Tag string
	// TemplateID is used if no template has the name yet.
	TemplateID, Name string
	// Owner is the caller, or empty for an admin.
	Owner string
}

// Build describes the snapshot that the request asks for, without its contents.
func (r SnapshotRequest) Build(project, sandboxID string) model.Build {
	return model.Build{
		ID: r.BuildID, Tag: r.Tag, SourceSandbox: sandboxID,
		Template: model.Template{ID: r.TemplateID, Project: project, Name: r.Name, Kind: model.KindSnapshot, Owner: r.Owner},
	}
}

// NameTaken refuses the name of a snapshot.
func NameTaken(name string) error {
	return apierr.New(apierr.Conflict,
		"%s is the name of a template, or of another key's snapshot; choose another for the snapshot", name)
}

func (m *Manager) Snapshot(ctx context.Context, project, id string, request SnapshotRequest) (model.Build, error) {
	build := request.Build(project, id)
	err := m.changeRunning(ctx, project, id, func(running *instance) error {
		record := running.record()
		memory, note, err := m.chooseMemory(record, request.SaveOptions)
		if err != nil {
			return err
		}
		spec, unpin, err := m.capture(ctx, running, snapstore.Options{Memory: memory})
		if err != nil {
			return err
		}
		defer m.config.Artifacts.CollectSoon()
		defer unpin()
		if err := m.config.Artifacts.Upload(ctx, spec); err != nil {
			return err
		}
		spec.SavedBy = model.Origin{Owner: request.Owner, Profile: record.Settings.Trust.Profile}
		spec.Env = map[string]string{}
		maps.Copy(spec.Env, record.Spec.Env)
		maps.Copy(spec.Env, record.Settings.Env)
		crashpoint.Reach("snapshot", "saved")
		build.Spec, build.Bytes, build.CreatedAt = spec, spec.Snapshot.Bytes, model.Now()
		if build, err = m.config.DB.AddBuild(ctx, build); err != nil {
			return err
		}
		crashpoint.Reach("snapshot", "committed")
		// The snapshot is recorded, and must not be reported as failed for want of a log line.
		_ = m.config.DB.AddEvents(ctx, record, infoEvent("snapshot", "Saved as snapshot "+build.SnapshotID()+note))
		return nil
	})
	if errors.Is(err, db.ErrNameTaken) {
		err = NameTaken(request.Name)
	}
	return build, err
}

// capture saves a sandbox that keeps running, and returns its spec with the new snapshot, which is pinned.
func (m *Manager) capture(
	ctx context.Context, running *instance, options snapstore.Options,
) (_ model.MachineSpec, unpin func(), err error) {
	record, id := running.record(), ids.New()
	spec := record.Spec
	spec.Snapshot = running.machine.DescribeSnapshot(id, options.Memory)
	unpin = m.config.Artifacts.Pin(spec)
	err = m.config.Host.SaveWithRoom(ctx, func() error {
		err := running.machine.SaveAndContinue(ctx, id, options, func() error { return m.reportLostWrites(running) })
		return explainFailedSave(running.machine, err, "sandbox %s could not be saved", record.ID)
	})
	if err != nil {
		unpin()
		return spec, nil, err
	}
	spec.Snapshot.Bytes = m.config.Snapshots.Size(id)
	return spec, unpin, nil
}
