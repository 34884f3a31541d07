package backup

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"path"

	"cubby/internal/model"
	"cubby/internal/service/task"
	"cubby/internal/storage/db"
	"cubby/internal/storage/snapstore"
)

// addRunning snapshots the running sandboxes, and records them as paused in the copied database. Each snapshot is sent
// and removed before the next is taken. It returns the snapshots' ids.
func (s *Source) addRunning(
	ctx context.Context, archive *tar.Writer, copied *db.Store, manifest *Manifest,
) (sent map[string]bool, err error) {
	records, err := copied.UnpausedSandboxes(ctx)
	if err != nil {
		return nil, err
	}
	tasks, err := task.UnfinishedBySandbox(ctx, copied)
	if err != nil {
		return nil, err
	}
	sent = map[string]bool{}
	for _, record := range records {
		if record.State == model.Starting {
			continue // Its create has not returned yet, and a restored server undoes it.
		}
		saved, err := s.Manager.BackUp(ctx, copied, record, func(interrupted bool) error {
			return s.Tasks.BackUp(ctx, copied, record.Project, tasks[record.ID], interrupted)
		})
		if err == nil && saved.Snapshot != "" {
			sent[saved.Snapshot] = true
			err = addTree(archive, s.DataDir, path.Join(snapstore.SnapshotsDir, saved.Snapshot))
		}
		s.Snapshots.Discard(saved.Snapshot)
		switch {
		case err != nil:
			return nil, fmt.Errorf("sandbox %s: %w", record.ID, err)
		case saved.Unsaved != nil:
			manifest.Running++
			manifest.addFlaw("sandbox %s is left out: %v", record.ID, saved.Unsaved)
		case saved.Interrupted:
			manifest.Interrupted = append(manifest.Interrupted, record.ID)
		}
		if saved.FilesOnly {
			manifest.FilesOnly++
		}
	}
	return sent, ctx.Err()
}

// restartRetention restarts the retention of the sandboxes that only the backup paused. Otherwise a restored server
// could delete them as it starts.
func restartRetention(ctx context.Context, database string, ids []string) (err error) {
	if len(ids) == 0 {
		return nil
	}
	records, err := db.Open(ctx, database)
	if err != nil {
		return err
	}
	for i := 0; err == nil && i < len(ids); i++ {
		var record model.Sandbox
		if record, err = records.Sandbox(ctx, ids[i]); err == nil && record.Settings.Retention != 0 {
			record.EndAt = model.Now()
			err = records.UpdateSandbox(ctx, record)
		}
	}
	return errors.Join(err, records.CloseCopy(ctx))
}
