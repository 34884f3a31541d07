package sandbox

import (
	"context"
	"fmt"

	"cubby/internal/model"
	"cubby/internal/storage/image/changes"
	"cubby/internal/storage/snapstore"
	"cubby/internal/util/apierr"
)

// DiffRequest says what to compare a sandbox's files with.
type DiffRequest struct {
	// Since is the blueprint of a snapshot. Nil means the bare image.
	Since  *model.MachineSpec
	Prefix string
	Patch  bool
}

// Diff lists what has changed in a running or paused sandbox.
func (m *Manager) Diff(ctx context.Context, project, id string, request DiffRequest) (report changes.Report, err error) {
	err = m.change(ctx, project, id, func(record model.Sandbox, running *live) (err error) {
		defer func() {
			if IsDamage(err) {
				m.report(record, "diff_failed", "Its files could not be compared: "+err.Error())
			}
		}()
		if err := m.Fetch(ctx, record.Spec); err != nil {
			return err
		}
		comparison := changes.Request{Image: m.Images.Path(record.Spec.Image), Prefix: request.Prefix, Patch: request.Patch}
		if since := request.Since; since != nil {
			if since.Image != record.Spec.Image {
				return apierr.New(apierr.Invalid, "the snapshot and sandbox %s come from different builds of a template, and cannot be compared", id)
			}
			defer m.pin(*since)()
			baseline := record
			baseline.Spec = *since
			if err := m.extractFiles(ctx, baseline); err != nil {
				return fmt.Errorf("the snapshot to compare with cannot be read: %w", err)
			}
			comparison.Baseline = m.Vault.FilesPath(since.Snapshot.ID)
		}
		current := record.Spec
		if running != nil {
			captured, unpin, err := m.capture(ctx, running, snapstore.Options{Transient: true})
			if err != nil {
				return err
			}
			defer unpin()
			defer m.Vault.Remove(captured.Snapshot.ID)
			current = captured
		} else {
			if err := m.extractFiles(ctx, record); err != nil {
				return err
			}
			record.Spec.Snapshot.Bytes = m.Vault.Size(current.Snapshot.ID)
			if err := m.update(ctx, record, nil); err != nil {
				return err
			}
		}
		comparison.Current = m.Vault.FilesPath(current.Snapshot.ID)
		report, err = changes.Compare(ctx, comparison)
		report.Changes = withoutMountPoints(report.Changes, record.Settings.Volumes)
		return err
	})
	return report, explain(err, "the files of sandbox %s could not be compared", id)
}
