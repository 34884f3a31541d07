package sandbox

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"golang.org/x/sync/errgroup"

	"cubby/internal/model"
	"cubby/internal/storage/artifact/remote"
	"cubby/internal/storage/image"
	"cubby/internal/storage/snapstore"
)

// In a cluster, all that a paused sandbox or a build names is in the bucket
// before it is recorded, and a node's own files are only a cache.

// eachPart runs in parallel over what a blueprint is made of.
func (m *Manager) eachPart(ctx context.Context, spec model.MachineSpec, move func(ctx context.Context, name, root string) error) error {
	snapshot := spec.Snapshot
	parts := map[string]string{spec.Image: m.Images.Path(spec.Image), snapshot.Binary: m.Vault.BinaryPath(snapshot.Binary)}
	if !m.Vault.IsCache(snapshot.ID) {
		parts[snapshot.ID] = m.Vault.Path(snapshot.ID)
	}
	moving, ctx := errgroup.WithContext(ctx)
	for name, root := range parts {
		moving.Go(func() error { return move(ctx, name, root) })
	}
	return moving.Wait()
}

// Keep returns once any node could make a machine from a blueprint. The caller has pinned what that names.
func (m *Manager) Keep(ctx context.Context, spec model.MachineSpec) error {
	if m.Depot == nil {
		return nil
	}
	return m.eachPart(ctx, spec, m.Depot.Keep)
}

// Fetch returns once this node has all that a blueprint names, which the caller has pinned, and its image is known to be whole.
func (m *Manager) Fetch(ctx context.Context, spec model.MachineSpec) error {
	if err := m.fetchMissing(ctx, spec); err != nil {
		return err
	}
	return m.checkOrRefetch(ctx, spec.Image, m.Images.Check)
}

// checkOrRefetch checks this node's copy of a snapshot, an image or a binary, and takes the bucket's in place of a damaged one.
func (m *Manager) checkOrRefetch(ctx context.Context, name string, check func(ctx context.Context, name string) error) error {
	damage := check(ctx, name)
	if m.Depot == nil || !IsDamage(damage) {
		return damage
	}
	slog.Warn("this node's copy is damaged; asking the bucket for its own", "name", name, "error", damage)
	if err := m.Depot.Refetch(ctx, name); err != nil {
		return fmt.Errorf("%w; %w", damage, err)
	}
	return check(ctx, name)
}

// IsDamage reports whether an error says that a snapshot, an image or a binary is not as it was stored.
func IsDamage(err error) bool {
	return errors.Is(err, snapstore.ErrDamaged) || errors.Is(err, snapstore.ErrDamagedBinary) || errors.Is(err, image.ErrDamaged) || errors.Is(err, remote.ErrDamaged)
}

func (m *Manager) fetchMissing(ctx context.Context, spec model.MachineSpec) error {
	if m.Depot == nil {
		return nil
	}
	return m.eachPart(ctx, spec, func(ctx context.Context, name, root string) error {
		err := m.Depot.Fetch(ctx, name, root)
		if name == spec.Snapshot.ID && errors.Is(err, remote.ErrDamaged) {
			return fmt.Errorf("%w: %w", snapstore.ErrDamaged, err)
		}
		return err
	})
}

// dropSnapshot removes one that its sandbox no longer needs.
func (m *Manager) dropSnapshot(id string) {
	m.lingerers.evict(id)
	m.Vault.Remove(id)
	if m.Depot != nil && id != "" {
		m.background(func() { m.Depot.Release(id) })
	}
}

// wanted names what this node should keep on its disk, besides what is pinned.
func (m *Manager) wanted() (map[string]bool, error) {
	if m.Depot == nil {
		return m.Store.Referenced(m.ctx)
	}
	roots, vaultErr := m.Vault.Contents()
	images, imagesErr := m.Images.Digests()
	if err := errors.Join(vaultErr, imagesErr); err != nil {
		return nil, err
	}
	for _, digest := range images {
		roots[digest] = m.Images.Path(digest)
	}
	return m.Depot.WorthCaching(m.ctx, roots, m.CacheBytes)
}
