package sandbox

import (
	"cmp"
	"context"
	"errors"

	"cubby/internal/host/runtime"
	"cubby/internal/model"
	"cubby/internal/storage/snapstore"
	"cubby/internal/util/apierr"
	"cubby/internal/util/crashpoint"
	"cubby/internal/util/ids"
	"cubby/internal/util/metrics"
)

const howToResume = "an SDK's connect, or `cubby sandbox resume`, brings it back"

func errPaused(id string) error {
	return apierr.New(apierr.Conflict, "sandbox %s is paused; %s", id, howToResume)
}

// PauseRequest says how to pause.
type PauseRequest struct {
	SaveOptions
	// RequireAgent refuses to save a sandbox whose agent does not answer.
	RequireAgent bool
}

// Pause saves a sandbox and soon frees its machine. It returns once the state is on
// the disk, or in a cluster's bucket; after an error the sandbox still runs.
func (m *Manager) Pause(ctx context.Context, project, id string, request PauseRequest) error {
	return m.tell(ctx, order{Verb: toPause, Project: project, ID: id, Pause: request})
}

func (m *Manager) pauseAsAsked(ctx context.Context, record model.Sandbox, request PauseRequest) error {
	if saved := record.Spec.Snapshot; record.State == model.Suspended && request.isMetBy(saved) {
		// It is saved already, and there may be no room to bring it back.
		record.State, record.EndAt = model.Paused, now()
		return m.update(ctx, record, nil, info("paused", "Paused"+describeKept(saved.HasMemory())))
	}
	running, err := m.requireRunning(ctx, record)
	if err != nil {
		return err
	}
	memory, note, err := m.chooseMemory(record, request.SaveOptions)
	if err != nil {
		return err
	}
	if c := running.machine; request.RequireAgent {
		if err := c.whileAlive(ctx, agentTimeout, c.agent.Ping); err != nil {
			return apierr.New(apierr.Unavailable, "sandbox %s was not paused, since its agent does not answer: %w", record.ID, err)
		}
	}
	story := cmp.Or(note, describeKept(memory))
	return m.pauseWithRoom(ctx, running, model.Paused, memory, info("paused", "Paused"+story))
}

// pauseWithRoom makes room for the save if it must, and tells the owner of a failure.
func (m *Manager) pauseWithRoom(ctx context.Context, running *live, state model.State, memory bool, why model.Event) error {
	err := m.saveWithRoom(ctx, func() error { return m.pause(ctx, running, state, memory, why) })
	if err != nil {
		m.report(running.record(), "pause_failed", err.Error())
	}
	return err
}

// changeRunning is change for work that needs the sandbox's machine.
func (m *Manager) changeRunning(ctx context.Context, project, id string, work func(*live) error) error {
	return m.change(ctx, project, id, func(record model.Sandbox, _ *live) error {
		running, err := m.requireRunning(ctx, record)
		if err != nil {
			return err
		}
		return work(running)
	})
}

// requireRunning brings back a suspended sandbox, and refuses a paused one. It needs the sandbox's lock.
func (m *Manager) requireRunning(ctx context.Context, record model.Sandbox) (*live, error) {
	if record.State == model.Suspended {
		if err := m.unsuspend(ctx, record, forWake); err != nil {
			return nil, err
		}
	}
	if running := m.findLive(record.ID); running != nil {
		return running, nil
	}
	return nil, errPaused(record.ID)
}

// pause leaves the machine halted from the save on, so that nothing is done, or
// answered, that the snapshot lacks.
func (m *Manager) pause(ctx context.Context, running *live, state model.State, memory bool, why model.Event) error {
	running.leaving.Store(true)
	defer running.leaving.Store(false)
	record := running.record()
	id := ids.New()
	defer m.Vault.Pin(id)()
	// A client that gives up on a long pause still wants it.
	ctx = context.WithoutCancel(ctx)
	record.Spec.Snapshot = running.machine.snapshot("", memory)
	// The image and the binary go while the machine still runs.
	err := m.Keep(ctx, record.Spec)
	resume := func() {}
	if record.Spec.Snapshot.ID = id; err == nil {
		resume, err = m.save(ctx, running.machine, id, snapstore.Options{Memory: memory})
	}
	if err == nil {
		err = errors.Join(m.tellOfLostWrites(running), running.machine.syncVolumes())
	}
	if err == nil {
		err = m.Depot.Keep(ctx, id, m.Vault.Path(id))
	}
	if err == nil {
		crashpoint.Reach(why.Kind, "saved")
		record.State, record.MachineID, record.MachineBinary = state, "", ""
		record.Spec.Snapshot.Bytes = m.Vault.Size(id)
		if state == model.Paused {
			record.EndAt = now()
		}
		err = m.Store.UpdateSandbox(ctx, record, why)
	}
	if err != nil {
		resume()
		m.dropSnapshot(id)
		return explainFailedSave(running.machine, err, "sandbox %s could not be paused", record.ID)
	}
	crashpoint.Reach(why.Kind, "committed")
	if m.mayLinger(record) {
		running.retire = func() { m.linger(id, running.machine, resume) }
	} else {
		defer resume()
	}
	m.replaceLive(record, nil)
	return nil
}

func (c *machine) snapshot(id string, memory bool) model.Snapshot {
	if memory {
		usage, _ := c.Usage() // Without it, a restore goes by the snapshot's size.
		return model.Snapshot{ID: id, Binary: c.binary, CPU: c.cpu, Volumes: c.HasShares(), MemoryBytes: usage.Memory + usage.Overhead}
	}
	return model.Snapshot{ID: id}
}

// save writes the pinned snapshot with that id. The machine stays halted until
// resume is called, which the caller does whatever the outcome.
func (m *Manager) save(ctx context.Context, c *machine, id string, form snapstore.Options) (resume func(), err error) {
	defer metrics.Phase("save")()
	resume = func() {}
	err = m.Vault.Write(id, c.complete(form), m.saver(ctx, c, &resume))
	return resume, err
}

// saver gives the vault a way to have a machine write itself. It sets resume once the machine is halted.
func (m *Manager) saver(ctx context.Context, c *machine, resume *func()) func(runtime.SaveTarget) error {
	return func(saving runtime.SaveTarget) error {
		endTurn, err := m.saves.take(ctx)
		if err != nil {
			return err
		}
		defer endTurn()
		giveBack, err := m.Capacity.Borrow(ctx, c.SaveCost(saving.Memory != ""))
		if err != nil {
			return err
		}
		defer giveBack()
		restoreHalt := c.liftMemoryHalt()
		return c.whileAlive(ctx, diskTimeout, func(ctx context.Context) error {
			letGo, err := c.Save(ctx, saving)
			if err != nil {
				restoreHalt()
				return explainLostAtSave(err)
			}
			*resume = func() { letGo(); restoreHalt() }
			return nil
		})
	}
}

// explainFailedSave says that the sandbox keeps running only if it does.
func explainFailedSave(c *machine, err error, format, id string) error {
	if c.hasStopped() {
		return explain(err, format+", and has stopped", id)
	}
	return explain(err, format+", and keeps running", id)
}
