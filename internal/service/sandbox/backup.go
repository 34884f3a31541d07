package sandbox

import (
	"context"

	"cubby/internal/model"
	"cubby/internal/storage/db"
	"cubby/internal/storage/snapstore"
	"cubby/internal/util/apierr"
)

// BackedUp says what became of a sandbox in a backup's copy of the records.
type BackedUp struct {
	// Interrupted says that it runs on here, and is paused only in the copy.
	Interrupted bool
	// FilesOnly says that its processes could not be saved.
	FilesOnly bool
	// Snapshot was made for the backup alone, if it is not empty. The caller discards it.
	Snapshot string
	// Unsaved is why a sandbox that still exists is not in the copy.
	Unsaved error
}

// BackUp saves a sandbox that a copy of the database has as running or suspended, and records it as paused in the copy.
// All snapshots must be pinned from before the copy was made. Just before the save, and under the sandbox's lock,
// BackUp calls prepare with what BackedUp.Interrupted will be.
func (m *Manager) BackUp(
	ctx context.Context, copied *db.Store, seen model.Sandbox, prepare func(interrupted bool) error,
) (result BackedUp, err error) {
	found := false
	err = m.change(ctx, seen.Project, seen.ID, func(record model.Sandbox, running *instance) error {
		found, result.Interrupted = true, record.State != model.Paused
		if err := prepare(result.Interrupted); err != nil {
			return err
		}
		var note string
		if running != nil {
			result.Unsaved = m.saveWithFallback(running, autoSave{lastChance: true}, func(memory bool, why string) error {
				captured, unpin, err := m.capture(ctx, running, snapstore.Options{Memory: memory})
				if err == nil {
					record.Spec, note = captured, why
					unpin() // The backup has pinned all.
				}
				return err
			})
			if result.Unsaved != nil {
				return copied.DeleteSandbox(ctx, seen, errorEvent("lost",
					"The backup that this server was restored from lacks the sandbox: "+result.Unsaved.Error()))
			}
			result.Snapshot = record.Spec.Snapshot.ID
		}
		if result.Interrupted {
			result.FilesOnly = !record.Spec.Snapshot.HasMemory()
			if err := record.Transition(model.Paused, model.Now()); err != nil {
				return err
			}
		}
		return copied.UpdateSandbox(ctx, record,
			infoEvent("paused", "Paused in the backup that this server was restored from"+note))
	})
	if found || !apierr.Is(err, apierr.NotFound) {
		return result, err
	}
	if err := prepare(false); err != nil {
		return result, err
	}
	return result, copied.DeleteSandbox(ctx, seen,
		infoEvent("killed", "Ended during the backup that this server was restored from"))
}
