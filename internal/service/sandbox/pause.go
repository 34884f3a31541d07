package sandbox

import (
	"cmp"
	"context"
	"errors"

	"cubby/internal/host/machine"
	"cubby/internal/model"
	"cubby/internal/storage/snapstore"
	"cubby/internal/util/apierr"
	"cubby/internal/util/crashpoint"
	"cubby/internal/util/ids"
)

const (
	howToResume = "an SDK's connect, or `cubby sandbox resume`, brings it back"
	pausedCode  = "sandbox_paused"
)

func errPaused(id string) error {
	return apierr.New(apierr.Conflict, "sandbox %s is paused; %s", id, howToResume).WithCode(pausedCode)
}

// IsPaused tells the refusal of a sandbox that is paused from any other conflict.
func IsPaused(err error) bool { return apierr.CodeOf(err) == pausedCode }

type PauseRequest struct {
	SaveOptions
	// RequireAgent refuses to save a sandbox whose agent does not answer.
	RequireAgent bool
}

func (m *Manager) Pause(ctx context.Context, project, id string, request PauseRequest) error {
	return m.changeWhenThereIsRoom(ctx, project, id, func(record model.Sandbox, _ *instance) error {
		if saved := record.Spec.Snapshot; record.State == model.Suspended && request.isMetBy(saved) {
			// It is saved already, and there may be no room to resume it.
			return m.markPaused(ctx, record, infoEvent("paused", "Paused"+describeSaved(saved.HasMemory())))
		}
		running, err := m.requireRunning(ctx, record)
		if err != nil {
			return err
		}
		memory, note, err := m.chooseMemory(record, request.SaveOptions)
		if err != nil {
			return err
		}
		if request.RequireAgent {
			if err := running.machine.Ping(ctx); err != nil {
				return apierr.New(apierr.Unavailable, "sandbox %s was not paused, since its agent does not answer: %w", id, err)
			}
		}
		event := infoEvent("paused", "Paused"+cmp.Or(note, describeSaved(memory)))
		return m.pauseWithRoom(ctx, running, model.Paused, memory, event)
	})
}

// markPaused turns a suspended sandbox into a paused one.
func (m *Manager) markPaused(ctx context.Context, record model.Sandbox, event model.Event) error {
	if err := record.Transition(model.Paused, model.Now()); err != nil {
		return err
	}
	return m.update(ctx, record, nil, event)
}

// pauseWithRoom makes room for the save if it must, and reports a failure in the sandbox's log.
func (m *Manager) pauseWithRoom(ctx context.Context, running *instance, to model.State, memory bool, event model.Event) error {
	err := m.config.Host.SaveWithRoom(ctx, func() error { return m.pause(ctx, running, to, memory, event) })
	if err != nil {
		m.report(running.record(), "pause_failed", err.Error())
	}
	return err
}

// pause saves a sandbox, commits it as paused or suspended, and gives up its machine. It needs the sandbox's lock.
// The machine stays halted from the save on, so that it does nothing, and answers nothing, that the snapshot lacks.
func (m *Manager) pause(ctx context.Context, running *instance, to model.State, memory bool, event model.Event) error {
	running.leaving.Store(true)
	defer running.leaving.Store(false)
	// A client that gives up on a long pause still wants it.
	ctx = context.WithoutCancel(ctx)
	record, snapshotID := m.withUse(running), ids.New()
	defer m.config.Snapshots.Pin(snapshotID)()
	if event.Kind == eventSlept {
		record.LastUsage = running.metrics.last().ResourceUsage
	}

	// The image and the binary are uploaded while the machine still runs.
	record.Spec.Snapshot = running.machine.DescribeSnapshot("", memory)
	err := m.upload(ctx, record.Spec, event)
	record.Spec.Snapshot.ID = snapshotID
	resume := func() {}
	if err == nil {
		resume, err = running.machine.SaveAndHalt(ctx, snapshotID, snapstore.Options{Memory: memory})
	}
	if err == nil {
		record, err = m.commitSaved(ctx, running, record, to, event)
	}
	if err != nil {
		resume()
		m.removeSnapshot(snapshotID)
		return explainFailedSave(running.machine, err, "sandbox %s could not be paused", record.ID)
	}

	if m.config.Standby.Accepts(record) {
		running.dispose = func() { m.config.Standby.Add(snapshotID, running.machine, resume) }
	} else {
		defer resume()
	}
	m.setInstance(record, nil)
	return nil
}

// commitSaved makes a new snapshot durable, and then records it as the sandbox's state.
func (m *Manager) commitSaved(
	ctx context.Context, running *instance, record model.Sandbox, to model.State, event model.Event,
) (model.Sandbox, error) {
	if err := errors.Join(m.reportLostWrites(running), running.machine.SyncVolumes()); err != nil {
		return record, err
	}
	id := record.Spec.Snapshot.ID
	if err := m.upload(ctx, model.MachineSpec{Snapshot: model.Snapshot{ID: id}}, event); err != nil {
		return record, err
	}
	crashpoint.Reach(event.Kind, "saved")
	record.Spec.Snapshot.Bytes = m.config.Snapshots.Size(id)
	if err := record.Transition(to, model.Now()); err != nil {
		return record, err
	}
	record.Asleep = event.Kind == eventSlept
	if err := m.config.DB.UpdateSandbox(ctx, record, event); err != nil {
		return record, err
	}
	crashpoint.Reach(event.Kind, "committed")
	return record, nil
}

// upload sends artifacts to a cluster's bucket, for the save that the event tells of.
func (m *Manager) upload(ctx context.Context, spec model.MachineSpec, event model.Event) error {
	if event.Kind == eventSlept {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, sleepUploadTimeout)
		defer cancel()
	}
	return m.config.Artifacts.Upload(ctx, spec)
}

// removeSnapshot deletes a snapshot that its sandbox no longer needs, and any machine on standby for it.
func (m *Manager) removeSnapshot(id string) {
	m.config.Standby.Evict(id)
	m.config.Artifacts.RemoveSnapshot(id)
}

// explainFailedSave says that the sandbox keeps running only if it does.
func explainFailedSave(saved *machine.Machine, err error, format, id string) error {
	if saved.HasStopped() {
		return apierr.Explain(err, format+", and has stopped", id)
	}
	return apierr.Explain(err, format+", and keeps running", id)
}

// DropMemory implements Service. The files move to a snapshot of their own, and the old one is then deleted
// as any other is: after the record has changed, from the bucket too, and not while a backup reads it.
func (m *Manager) DropMemory(ctx context.Context, project, id string) error {
	return m.change(ctx, project, id, func(record model.Sandbox, _ *instance) error {
		old, snapshots := record.Spec.Snapshot, m.config.Snapshots
		// The first release changed the record, and kept the memory on disk.
		if record.State != model.Paused || !old.HasMemory() && !snapshots.HasMemory(old.ID) {
			return nil
		}
		if _, err := m.config.Host.ExtractFiles(ctx, record); err != nil {
			return err
		}
		filesID := ids.New()
		defer snapshots.Pin(filesID)()
		if err := snapshots.CopyFiles(old.ID, filesID); err != nil {
			return err
		}
		record.Spec.Snapshot = model.Snapshot{ID: filesID, Bytes: snapshots.Size(filesID)}
		if err := m.config.Artifacts.Upload(ctx, record.Spec); err != nil {
			return err
		}
		if err := m.update(ctx, record, nil, infoEvent("paused", "Its memory was dropped, and its files kept")); err != nil {
			return err
		}
		m.removeSnapshot(old.ID)
		return nil
	})
}
