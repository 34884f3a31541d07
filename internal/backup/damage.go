package backup

import (
	"context"
	"errors"
	"syscall"

	"cubby/internal/sandbox"
	"cubby/internal/store"
)

// noteDamage names in the manifest whatever needs a damaged snapshot, image or build. Such files go in
// as they are, since a part may still serve, unless the disk cannot read them: those it adds to skipped.
func (s *Source) noteDamage(ctx context.Context, records *store.Store, manifest *Manifest, skipped map[string]bool) error {
	needs, err := records.FileNeeds(ctx)
	if err != nil {
		return err
	}
	outcomes := map[string]error{"": nil}
	for name := range skipped {
		outcomes[name] = nil
	}
	for _, need := range needs {
		for _, file := range []struct {
			name   string
			verify func(context.Context, string) error
		}{{need.Snapshot, s.Sandboxes.Vault.Verify}, {need.Image, s.Sandboxes.Images.Verify}, {need.Binary, s.Sandboxes.Vault.VerifyBinary}} {
			if _, known := outcomes[file.name]; !known {
				outcomes[file.name] = file.verify(ctx, file.name)
			}
			switch err := outcomes[file.name]; {
			case errors.Is(err, syscall.EIO):
				skipped[file.name] = true
				manifest.addFlaw("%s: %v, and is left out", need.Owner, err)
			case sandbox.IsDamage(err):
				manifest.addFlaw("%s: %v", need.Owner, err)
			case err != nil:
				return err
			}
		}
	}
	return nil
}
