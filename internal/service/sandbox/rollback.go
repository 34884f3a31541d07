package sandbox

import (
	"context"

	"cubby/internal/host/capacity"
	"cubby/internal/model"
	"cubby/internal/storage/artifact"
	"cubby/internal/util/apierr"
)

func (m *Manager) Rollback(ctx context.Context, project, id string, to model.Source) (rolledBack model.Sandbox, err error) {
	defer m.config.Artifacts.Pin(to.Spec)()
	err = m.change(ctx, project, id, func(record model.Sandbox, running *instance) (err error) {
		replaced := record.Spec.Snapshot.ID
		if record.Spec, err = rollbackSpec(record.Spec, to.Spec); err != nil {
			return err
		}
		if err := m.checkRestorable(record); err != nil {
			return err
		}
		if running != nil {
			running.leaving.Store(true)
			defer running.leaving.Store(false)
		}
		started, err := m.relaunch(ctx, record, capacity.ForClient)
		if err != nil {
			err = apierr.Explain(nameIfDamaged(to, err), "sandbox %s could not be rolled back, and is unchanged", id)
			if artifact.IsDamage(err) {
				m.report(record, "rollback_failed", err.Error())
			}
			return err
		}
		if record.State == model.Paused {
			record.RunningSince = model.Now()
			record.EndAt = m.deadline(record, max(record.Settings.Lifetime, minWakeLifetime))
		}
		rolledBack, err = m.commitRunning(ctx, record, started,
			infoEvent("rolled_back", "Rolled back to snapshot "+to.TemplateID))
		if err == nil {
			m.removeSnapshot(replaced)
		}
		return err
	})
	return rolledBack, err
}

// rollbackSpec keeps a sandbox's runtime, unless the snapshot's memory needs a stronger one.
func rollbackSpec(own, to model.MachineSpec) (model.MachineSpec, error) {
	switch {
	case !to.Snapshot.HasMemory():
		to.Runtime = own.Runtime
	case IsWeaker(to.Runtime, own.Runtime):
		return own, apierr.New(apierr.Invalid,
			"the snapshot's memory needs the runtime %s, which is weaker than the sandbox's %s; "+
				"roll back to one that was taken with memory: false", to.Runtime, own.Runtime)
	}
	return to, nil
}
