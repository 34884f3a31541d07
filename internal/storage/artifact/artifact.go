// Package artifact manages the files that machines are made from: root images, snapshots, and the Cubby binaries
// that can restore them.
//
// A single server keeps them on its disk. In a cluster the bucket has every artifact before a record names it, and a
// node's disk is only a cache. An artifact that is neither pinned nor named by a record is garbage collected.
package artifact

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sync/errgroup"

	"cubby/internal/model"
	"cubby/internal/storage/artifact/remote"
	"cubby/internal/storage/db"
	"cubby/internal/storage/image"
	"cubby/internal/storage/snapstore"
	"cubby/internal/util/wait"
	"cubby/internal/util/workgroup"
)

type Config struct {
	DB        *db.Store
	Snapshots *snapstore.Store
	Images    *image.Store
	// Remote is nil on a single server.
	Remote *remote.Store
	// CacheBytes bounds the unused artifacts that a node keeps on its disk.
	CacheBytes int64
	// Work runs the store's background work.
	Work *workgroup.Group
}

// Store is safe for concurrent use.
type Store struct {
	config Config
	wakeGC wait.Signal
}

// New returns a store that collects no garbage until StartGC.
func New(config Config) *Store { return &Store{config: config, wakeGC: wait.NewSignal()} }

// Pin protects everything that a spec names from garbage collection, until unpin is called.
func (s *Store) Pin(spec model.MachineSpec) (unpin func()) {
	return s.config.Snapshots.Pin(spec.Image, spec.Snapshot.ID, spec.Snapshot.Binary)
}

// Upload returns once any node could make a machine from a pinned spec.
func (s *Store) Upload(ctx context.Context, spec model.MachineSpec) error {
	return s.forEachArtifact(ctx, spec, s.config.Remote.Upload)
}

// Fetch returns once this host has everything that a pinned spec names, and has checked its image.
func (s *Store) Fetch(ctx context.Context, spec model.MachineSpec) error {
	if err := s.download(ctx, spec); err != nil {
		return err
	}
	return s.CheckImage(ctx, spec.Image)
}

func (s *Store) download(ctx context.Context, spec model.MachineSpec) error {
	return s.forEachArtifact(ctx, spec, func(ctx context.Context, name, path string) error {
		err := s.config.Remote.Fetch(ctx, name, path)
		if name == spec.Snapshot.ID && errors.Is(err, remote.ErrDamaged) {
			return fmt.Errorf("%w: %w", snapstore.ErrDamaged, err)
		}
		return err
	})
}

type transferFunc func(ctx context.Context, name, path string) error

// forEachArtifact transfers a spec's artifacts in parallel, if there is a bucket. Warm snapshots never leave their host.
func (s *Store) forEachArtifact(ctx context.Context, spec model.MachineSpec, transfer transferFunc) error {
	if s.config.Remote == nil {
		return nil
	}
	snapshots, snapshot := s.config.Snapshots, spec.Snapshot
	paths := map[string]string{
		spec.Image:      s.config.Images.Path(spec.Image),
		snapshot.Binary: snapshots.BinaryPath(snapshot.Binary),
	}
	if !snapshots.IsCache(snapshot.ID) {
		paths[snapshot.ID] = snapshots.Path(snapshot.ID)
	}
	transfers, ctx := errgroup.WithContext(ctx)
	for name, path := range paths {
		transfers.Go(func() error { return transfer(ctx, name, path) })
	}
	return transfers.Wait()
}

// RemoveSnapshot deletes a snapshot that no record names any more, here and in the bucket.
func (s *Store) RemoveSnapshot(id string) {
	s.config.Snapshots.Remove(id)
	if s.config.Remote != nil && id != "" {
		s.config.Work.Go(func() { s.config.Remote.Release(id) })
	}
}
