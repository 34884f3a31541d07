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

// BackUp gives a sandbox that a copy of the records has as running or suspended
// the state of one that is paused now. The vault must be held from before the copy
// was made. Just before the sandbox is saved, and while nothing else can change
// it, BackUp calls prepare with what BackedUp.Interrupted will be.
func (m *Manager) BackUp(ctx context.Context, copied *db.Store, seen model.Sandbox, prepare func(interrupted bool) error) (result BackedUp, err error) {
	found := false
	err = m.change(ctx, seen.Project, seen.ID, func(record model.Sandbox, running *live) error {
		found, result.Interrupted = true, record.State != model.Paused
		if err := prepare(result.Interrupted); err != nil {
			return err
		}
		var note string
		if running != nil {
			if record.Spec, note, result.Unsaved = m.captureAllPossible(ctx, running); result.Unsaved != nil {
				return copied.DeleteSandbox(ctx, seen, failure("lost", "The backup that this server was restored from lacks the sandbox: "+result.Unsaved.Error()))
			}
			result.Snapshot = record.Spec.Snapshot.ID
		}
		if result.Interrupted {
			result.FilesOnly = !record.Spec.Snapshot.HasMemory()
			record.State, record.EndAt, record.MachineID, record.MachineBinary = model.Paused, now(), "", ""
		}
		return copied.UpdateSandbox(ctx, record, info("paused", "Paused in the backup that this server was restored from"+note))
	})
	if found || !apierr.Is(err, apierr.NotFound) {
		return result, err
	}
	if err := prepare(false); err != nil {
		return result, err
	}
	return result, copied.DeleteSandbox(ctx, seen, info("killed", "Ended during the backup that this server was restored from"))
}

// captureAllPossible settles for the files if the memory cannot be saved. The snapshot needs no pin while the vault is held.
func (m *Manager) captureAllPossible(ctx context.Context, running *live) (spec model.MachineSpec, note string, err error) {
	const lastChance = true
	err = m.keepMost(running, SaveOptions{}, lastChance, func(memory bool, why string) error {
		captured, unpin, err := m.capture(ctx, running, snapstore.Options{Memory: memory})
		if err == nil {
			spec, note = captured, why
			unpin()
		}
		return err
	})
	return spec, note, err
}
