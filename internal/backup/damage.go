package backup

import (
	"context"
	"errors"
	"syscall"

	"cubby/internal/sandbox/vault"
	"cubby/internal/store"
)

// noteDamage names the damaged snapshots in the manifest. They go in as they are, since a
// part may still serve, unless the disk cannot read them: those it adds to skipped.
func (s *Source) noteDamage(ctx context.Context, records *store.Store, manifest *Manifest, skipped map[string]bool) error {
	owners, err := records.SnapshotOwners(ctx)
	if err != nil {
		return err
	}
	for _, each := range owners {
		id, owner := each[0], each[1]
		if skipped[id] {
			continue
		}
		switch err := s.Sandboxes.Vault.Verify(ctx, id); {
		case errors.Is(err, syscall.EIO):
			skipped[id] = true
			manifest.addFlaw("%s is left out: %v", owner, err)
		case errors.Is(err, vault.ErrDamaged):
			manifest.addFlaw("%s: %v", owner, err)
		case err != nil:
			return err
		}
	}
	return nil
}
