package sandbox

import (
	"context"
	"maps"
	"sync"
	"time"

	"cubby/internal/crashpoint"
	"cubby/internal/fault"
	"cubby/internal/ids"
	"cubby/internal/runtime"
	"cubby/internal/sandbox/vault"
	"cubby/internal/store"
)

// Snapshot saves a sandbox, which runs on. The snapshot lasts if keep records the blueprint.
func (m *Manager) Snapshot(ctx context.Context, project, id string, asked Keeping, keep func(store.Blueprint) (name string, err error)) error {
	return m.changeRunning(ctx, project, id, func(running *live) error {
		record := running.record()
		memory, note, err := m.chooseMemory(record, asked)
		if err != nil {
			return err
		}
		blueprint, unpin, err := m.capture(ctx, running, vault.Form{Memory: memory})
		if err != nil {
			return err
		}
		defer m.CollectSoon()
		defer unpin()
		if err := m.Keep(ctx, blueprint); err != nil {
			return err
		}
		blueprint.SavedBy = store.Origin{Profile: record.Settings.Trust.Profile}
		blueprint.Env = map[string]string{}
		maps.Copy(blueprint.Env, record.Blueprint.Env)
		maps.Copy(blueprint.Env, record.Settings.Env)
		crashpoint.Reach("snapshot", "saved")
		name, err := keep(blueprint)
		if err != nil {
			return err
		}
		crashpoint.Reach("snapshot", "committed")
		// The snapshot is recorded, and must not be reported as failed for want of a log line.
		_ = m.Store.AddEvents(ctx, record, info("snapshot", "Saved as snapshot "+name+note))
		return nil
	})
}

// capture saves a running sandbox, halting it for no longer than the writing
// takes. The snapshot in the blueprint that it gives is pinned.
func (m *Manager) capture(ctx context.Context, running *live, form vault.Form) (_ store.Blueprint, unpin func(), err error) {
	record := running.record()
	blueprint := record.Blueprint
	blueprint.Snapshot = running.machine.snapshot(ids.New(), form.Memory)
	unpin = m.pin(blueprint)
	err = m.saveWithRoom(ctx, func() error {
		err := m.Vault.Write(blueprint.Snapshot.ID, running.machine.complete(form), func(saving runtime.Saving) error {
			resume := func() {}
			err := m.saver(ctx, running.machine, &resume)(saving)
			go resume()
			if err != nil {
				return err
			}
			return m.tellOfLostWrites(running)
		})
		return explainFailedSave(running.machine, err, "sandbox %s could not be saved", record.ID)
	})
	if err != nil {
		unpin()
		return blueprint, nil, err
	}
	blueprint.Snapshot.Bytes = m.Vault.Size(blueprint.Snapshot.ID)
	return blueprint, unpin, nil
}

// Fork is one copy of a sandbox, or why it could not be made.
type Fork struct {
	Sandbox store.Sandbox
	Err     error
}

// Fork starts copies of a running sandbox, each with its memory and settings.
func (m *Manager) Fork(ctx context.Context, project, id string, count int, timeout *time.Duration) ([]Fork, error) {
	if count < 1 || count > maxForks {
		return nil, fault.New(fault.Invalid, "count is %d, and must be from 1 to %d", count, maxForks)
	}
	lifetime, err := m.lifetime(timeout)
	if err != nil {
		return nil, err
	}
	var model store.Sandbox
	var unpin func()
	err = m.changeRunning(ctx, project, id, func(running *live) (err error) {
		parent := running.record()
		if err := m.checkForkable(parent); err != nil {
			return err
		}
		model = store.Sandbox{Project: project, Source: parent.Source, Settings: parent.Settings}
		model.Blueprint, unpin, err = m.capture(ctx, running, vault.Form{Memory: true, Transient: true})
		return err
	})
	if err != nil {
		return nil, err
	}
	defer m.background(func() { m.Vault.Remove(model.Blueprint.Snapshot.ID) })
	defer unpin()
	crashpoint.Reach("fork", "saved")
	model.Settings.Lifetime = lifetime
	forks := make([]Fork, count)
	var starting sync.WaitGroup
	for i := range forks {
		starting.Go(func() {
			record := model
			record.ID = ids.New()
			end, err := m.begin(ctx, record.ID)
			if forks[i].Err = err; err == nil {
				defer end()
				forks[i].Sandbox, forks[i].Err = m.create(ctx, record, false, "Forked from sandbox "+id)
			}
		})
	}
	starting.Wait()
	return forks, nil
}

// Rollback replaces a sandbox's state with a snapshot's, and keeps its id and
// settings. If the snapshot does not start, the sandbox is as it was.
func (m *Manager) Rollback(ctx context.Context, project, id string, to store.Source) (rolled store.Sandbox, err error) {
	defer m.pin(to.Blueprint)()
	err = m.change(ctx, project, id, func(record store.Sandbox, running *live) error {
		replaced := record.Blueprint.Snapshot.ID
		if record.Blueprint, err = rolledBack(record.Blueprint, to.Blueprint); err != nil {
			return err
		}
		if err := m.checkRestorable(record); err != nil {
			return err
		}
		if running != nil {
			running.leaving.Store(true)
			defer running.leaving.Store(false)
		}
		c, err := m.revive(ctx, record, forClient)
		if err != nil {
			err = explain(nameIfDamaged(to, err), "sandbox %s could not be rolled back, and is unchanged", id)
			if IsDamage(err) {
				m.report(record, "rollback_failed", err.Error())
			}
			return err
		}
		if record.State == store.Paused {
			record.RunningSince = now()
			record.EndAt = m.deadline(record, max(record.Settings.Lifetime, shortestWake))
		}
		if rolled, err = m.commitRunning(ctx, record, c, info("rolled_back", "Rolled back to snapshot "+to.TemplateID)); err == nil {
			m.dropSnapshot(replaced)
		}
		return err
	})
	return rolled, err
}

// rolledBack keeps a sandbox's runtime, unless the snapshot's memory needs a stronger one.
func rolledBack(own, to store.Blueprint) (store.Blueprint, error) {
	switch {
	case !to.Snapshot.HasMemory():
		to.Runtime = own.Runtime
	case IsWeaker(to.Runtime, own.Runtime):
		return own, fault.New(fault.Invalid, "the snapshot's memory needs the runtime %s, which is weaker than the sandbox's %s; roll back to one that was taken with memory: false",
			to.Runtime, own.Runtime)
	}
	return to, nil
}
