package sandbox

import (
	"context"
	"fmt"
	"slices"

	"cubby/internal/model"
	"cubby/internal/storage/artifact"
	"cubby/internal/storage/image/changes"
	"cubby/internal/storage/snapstore"
	"cubby/internal/util/apierr"
)

// DiffRequest says what to compare a sandbox's files with.
type DiffRequest struct {
	// Since is the spec of a snapshot. Nil means the bare image.
	Since  *model.MachineSpec
	Prefix string
	Patch  bool
}

func (m *Manager) Diff(ctx context.Context, project, id string, request DiffRequest) (report changes.Report, err error) {
	err = m.change(ctx, project, id, func(record model.Sandbox, running *instance) (err error) {
		report, err = m.diff(ctx, record, running, request)
		if artifact.IsDamage(err) {
			m.report(record, "diff_failed", "Its files could not be compared: "+err.Error())
		}
		return err
	})
	return report, apierr.Explain(err, "the files of sandbox %s could not be compared", id)
}

func (m *Manager) diff(
	ctx context.Context, record model.Sandbox, running *instance, request DiffRequest,
) (report changes.Report, err error) {
	if err := m.config.Artifacts.Fetch(ctx, record.Spec); err != nil {
		return report, err
	}
	comparison := changes.Request{Image: m.config.Images.Path(record.Spec.Image), Prefix: request.Prefix, Patch: request.Patch}
	if since := request.Since; since != nil {
		if since.Image != record.Spec.Image {
			return report, apierr.New(apierr.Invalid,
				"the snapshot and sandbox %s come from different builds of a template, and cannot be compared", record.ID)
		}
		defer m.config.Artifacts.Pin(*since)()
		baseline := record
		baseline.Spec = *since
		if comparison.Baseline, err = m.config.Host.ExtractFiles(ctx, baseline); err != nil {
			return report, fmt.Errorf("the snapshot to compare with cannot be read: %w", err)
		}
	}
	if running != nil {
		captured, unpin, err := m.capture(ctx, running, snapstore.Options{Transient: true})
		if err != nil {
			return report, err
		}
		defer unpin()
		defer m.config.Snapshots.Remove(captured.Snapshot.ID)
		comparison.Current = m.config.Snapshots.FilesPath(captured.Snapshot.ID)
	} else {
		if comparison.Current, err = m.config.Host.ExtractFiles(ctx, record); err != nil {
			return report, err
		}
		// The tar stays with the snapshot, and counts against the project's quota.
		record.Spec.Snapshot.Bytes = m.config.Snapshots.Size(record.Spec.Snapshot.ID)
		if err := m.update(ctx, record, nil); err != nil {
			return report, err
		}
	}
	report, err = changes.Compare(ctx, comparison)
	// Folders that were made only to mount volumes on are not the user's changes.
	report.Changes = slices.DeleteFunc(report.Changes, func(change changes.Change) bool {
		return slices.ContainsFunc(record.Settings.Volumes, func(mount model.VolumeMount) bool {
			return mount.Path == change.Path
		})
	})
	return report, err
}
