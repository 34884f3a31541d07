package artifact

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"cubby/internal/model"
	"cubby/internal/storage/artifact/remote"
	"cubby/internal/storage/image"
	"cubby/internal/storage/snapstore"
)

// IsDamage reports whether an error says that an artifact differs from what was stored.
func IsDamage(err error) bool {
	return errors.Is(err, snapstore.ErrDamaged) || errors.Is(err, snapstore.ErrDamagedBinary) ||
		errors.Is(err, image.ErrDamaged) || errors.Is(err, remote.ErrDamaged)
}

// CheckImage says whether a root image may be mounted.
func (s *Store) CheckImage(ctx context.Context, digest string) error {
	return s.checkOrRefetch(ctx, digest, s.config.Images.Check)
}

// CheckBinary says whether a stored Cubby binary may be run.
func (s *Store) CheckBinary(ctx context.Context, digest string) error {
	return s.checkOrRefetch(ctx, digest, s.config.Snapshots.CheckBinary)
}

// CheckMemory says whether a snapshot's memory may be restored.
func (s *Store) CheckMemory(ctx context.Context, id string) error {
	return s.checkOrRefetch(ctx, id, s.config.Snapshots.CheckMemory)
}

// FilesPath checks the tar of a pinned snapshot's files, and returns its path.
func (s *Store) FilesPath(ctx context.Context, id string) (string, error) {
	return s.config.Snapshots.FilesPath(id), s.checkOrRefetch(ctx, id, s.config.Snapshots.CheckFiles)
}

// checkOrRefetch replaces a damaged local copy with the bucket's, if there is a bucket.
func (s *Store) checkOrRefetch(ctx context.Context, name string, check func(context.Context, string) error) error {
	damage := check(ctx, name)
	if s.config.Remote == nil || !IsDamage(damage) {
		return damage
	}
	slog.Warn("this node's copy is damaged; asking the bucket for its own", "name", name, "error", damage)
	if err := s.config.Remote.Refetch(ctx, name); err != nil {
		return fmt.Errorf("%w; %w", damage, err)
	}
	return check(ctx, name)
}

// VerifySnapshot reads every byte of this host's copy of a snapshot. Summed is false if it was saved without checksums.
func (s *Store) VerifySnapshot(ctx context.Context, snapshot model.Snapshot) (summed bool, err error) {
	snapshots := s.config.Snapshots
	defer snapshots.Pin(snapshot.ID)()
	// Finish a download under way, whose missing files would look like damage.
	if snapshots.Has(snapshot.ID) {
		if err := s.download(ctx, model.MachineSpec{Snapshot: model.Snapshot{ID: snapshot.ID}}); err != nil {
			return false, err
		}
	}
	return snapshots.Inspect(ctx, snapshot.ID, snapshot.HasMemory())
}
