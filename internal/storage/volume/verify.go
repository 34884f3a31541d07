package volume

import (
	"context"
	"errors"

	"cubby/internal/storage/blockdev"
)

// Verify checks the file system of one of this host's volumes. Whoever wants the volume meanwhile waits.
func (m *Manager) Verify(ctx context.Context, id string) error {
	held, err := m.mount(id)
	if err != nil {
		return err
	}
	held.mu.Lock()
	defer held.mu.Unlock()
	if err := held.unmountIfIdle(); err != nil {
		return err
	}
	if held.mounted {
		return errors.New("it is in use")
	}
	return blockdev.Check(ctx, held.disk.Image())
}
