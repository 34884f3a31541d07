package volume

import (
	"context"
	"errors"

	"cubby/internal/storage/blockdev"
)

// Verify checks the file system of one of this host's volumes. New leases wait meanwhile.
func (m *Manager) Verify(ctx context.Context, id string) error {
	state, err := m.mount(id)
	if err != nil {
		return err
	}
	state.mu.Lock()
	defer state.mu.Unlock()
	if err := state.unmountIfIdleLocked(); err != nil {
		return err
	}
	if state.mounted {
		return errors.New("it is in use")
	}
	return blockdev.Check(ctx, state.disk.Image())
}
