package sandbox

import (
	"context"

	"cubby/internal/model"
)

// SetForbidEmulation says whether a sandbox's later machines, and its forks, may run in software.
func (m *Manager) SetForbidEmulation(ctx context.Context, project, id string, forbid bool) error {
	return m.change(ctx, project, id, func(record model.Sandbox, running *live) error {
		record.Settings.Trust.ForbidEmulation = forbid
		return m.update(ctx, record, running)
	})
}
