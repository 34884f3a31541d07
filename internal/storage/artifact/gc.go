package artifact

import (
	"context"
	"errors"
	"log/slog"
	"time"
)

const (
	gcInterval = time.Minute
	// layerCacheTTL is how long an unused image is kept if it only speeds up builds.
	layerCacheTTL = 14 * 24 * time.Hour
)

// StartGC collects garbage every minute, and after each CollectSoon. Only the cluster's leader collects in the bucket.
func (s *Store) StartGC(isLeader func() bool) {
	ctx := s.config.Work.Context()
	s.config.Work.Go(func() {
		for ticks := time.Tick(gcInterval); ; {
			var err error
			if s.config.Remote != nil && isLeader() {
				err = s.config.Remote.Collect(ctx)
			}
			err = errors.Join(err, s.collectLocal(ctx))
			if err != nil && ctx.Err() == nil {
				slog.Error("cannot collect garbage; will try again", "error", err)
			}
			select {
			case <-ticks:
			case <-s.wakeGC:
			case <-ctx.Done():
				return
			}
		}
	})
}

// CollectSoon says that an artifact may have lost its last reference.
func (s *Store) CollectSoon() { s.wakeGC.Notify() }

func (s *Store) collectLocal(ctx context.Context) error {
	snapshots := s.config.Snapshots
	inUse, err := snapshots.Collect(func() (map[string]bool, error) { return s.wanted(ctx) })
	if inUse == nil {
		return err
	}
	return errors.Join(err, s.config.Images.Collect(inUse, layerCacheTTL, snapshots.UnlessPinned))
}

// wanted names the artifacts that this host should keep, besides the pinned ones.
func (s *Store) wanted(ctx context.Context) (map[string]bool, error) {
	if s.config.Remote == nil {
		return s.config.DB.Referenced(ctx)
	}
	paths, snapshotsErr := s.config.Snapshots.Contents()
	images, imagesErr := s.config.Images.Digests()
	if err := errors.Join(snapshotsErr, imagesErr); err != nil {
		return nil, err
	}
	for _, digest := range images {
		paths[digest] = s.config.Images.Path(digest)
	}
	return s.config.Remote.WorthCaching(ctx, paths, s.config.CacheBytes)
}
