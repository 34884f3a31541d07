package sandbox

import (
	"context"
	"maps"
	"sync"
	"time"

	"cubby/internal/host/runtime"
	"cubby/internal/model"
	"cubby/internal/storage/snapstore"
	"cubby/internal/util/apierr"
	"cubby/internal/util/crashpoint"
	"cubby/internal/util/ids"
)

// Snapshot saves a sandbox, which runs on. The snapshot lasts if keep records the blueprint.
func (m *Manager) Snapshot(ctx context.Context, project, id string, asked SaveOptions, keep func(model.MachineSpec) (name string, err error)) error {
	return m.changeRunning(ctx, project, id, func(running *live) error {
		record := running.record()
		memory, note, err := m.chooseMemory(record, asked)
		if err != nil {
			return err
		}
		spec, unpin, err := m.capture(ctx, running, snapstore.Options{Memory: memory})
		if err != nil {
			return err
		}
		defer m.CollectSoon()
		defer unpin()
		if err := m.Keep(ctx, spec); err != nil {
			return err
		}
		spec.SavedBy = model.Origin{Profile: record.Settings.Trust.Profile}
		spec.Env = map[string]string{}
		maps.Copy(spec.Env, record.Spec.Env)
		maps.Copy(spec.Env, record.Settings.Env)
		crashpoint.Reach("snapshot", "saved")
		name, err := keep(spec)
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
func (m *Manager) capture(ctx context.Context, running *live, form snapstore.Options) (_ model.MachineSpec, unpin func(), err error) {
	record := running.record()
	spec := record.Spec
	spec.Snapshot = running.machine.snapshot(ids.New(), form.Memory)
	unpin = m.pin(spec)
	err = m.saveWithRoom(ctx, func() error {
		err := m.Vault.Write(spec.Snapshot.ID, running.machine.complete(form), func(saving runtime.SaveTarget) error {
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
		return spec, nil, err
	}
	spec.Snapshot.Bytes = m.Vault.Size(spec.Snapshot.ID)
	return spec, unpin, nil
}

// Fork is one copy of a sandbox, or why it could not be made.
type Fork struct {
	Sandbox model.Sandbox
	Err     error
}

// Fork starts copies of a running sandbox, each with its memory and settings.
func (m *Manager) Fork(ctx context.Context, project, id string, count int, timeout *time.Duration) ([]Fork, error) {
	if count < 1 || count > maxForks {
		return nil, apierr.New(apierr.Invalid, "count is %d, and must be from 1 to %d", count, maxForks)
	}
	lifetime, err := m.lifetime(timeout)
	if err != nil {
		return nil, err
	}
	var template model.Sandbox
	var unpin func()
	err = m.changeRunning(ctx, project, id, func(running *live) (err error) {
		parent := running.record()
		if err := m.checkForkable(parent); err != nil {
			return err
		}
		template = model.Sandbox{Project: project, Source: parent.Source, Settings: parent.Settings}
		template.Spec, unpin, err = m.capture(ctx, running, snapstore.Options{Memory: true, Transient: true})
		return err
	})
	if err != nil {
		return nil, err
	}
	defer m.background(func() { m.Vault.Remove(template.Spec.Snapshot.ID) })
	defer unpin()
	crashpoint.Reach("fork", "saved")
	template.Settings.Lifetime = lifetime
	forks := make([]Fork, count)
	var starting sync.WaitGroup
	for i := range forks {
		starting.Go(func() {
			record := template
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
func (m *Manager) Rollback(ctx context.Context, project, id string, to model.Source) (rolled model.Sandbox, err error) {
	defer m.pin(to.Spec)()
	err = m.change(ctx, project, id, func(record model.Sandbox, running *live) error {
		replaced := record.Spec.Snapshot.ID
		if record.Spec, err = rolledBack(record.Spec, to.Spec); err != nil {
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
		if record.State == model.Paused {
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
func rolledBack(own, to model.MachineSpec) (model.MachineSpec, error) {
	switch {
	case !to.Snapshot.HasMemory():
		to.Runtime = own.Runtime
	case IsWeaker(to.Runtime, own.Runtime):
		return own, apierr.New(apierr.Invalid, "the snapshot's memory needs the runtime %s, which is weaker than the sandbox's %s; roll back to one that was taken with memory: false",
			to.Runtime, own.Runtime)
	}
	return to, nil
}
