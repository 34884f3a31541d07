package sandbox

import (
	"errors"

	"cubby/internal/model"
	"cubby/internal/util/apierr"
)

// checkNotOver keeps a paused sandbox from running again between its end and its removal.
func checkNotOver(record model.Sandbox) error {
	if record.Settings.Trust.Over(now()) {
		return apierr.New(apierr.NotFound, "sandbox %s was not found: its longest life is over", record.ID)
	}
	return nil
}

// endOrphans destroys the sandboxes that were made by a sandbox which has ended.
func (m *Manager) endOrphans() error {
	orphans, err := m.Store.OrphanedSandboxes(m.ctx)
	for _, orphan := range orphans {
		failed := m.tell(m.ctx, order{Verb: toOrphan, Project: orphan.Project, ID: orphan.ID})
		if !apierr.Is(failed, apierr.NotFound) {
			err = errors.Join(err, failed)
		}
	}
	return err
}
