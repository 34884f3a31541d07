// Package remote stores a cluster's files in its bucket: images, snapshots, the Cubby binaries that restore them, and
// migrating volumes. Every node caches a file at the same path of its data directory.
//
// A file is recorded before it is uploaded, and is removed from the bucket only once no record references it. So no
// failure loses a file that is needed, or leaks one that is not.
package remote

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"
	"golang.org/x/sync/singleflight"

	"cubby/internal/storage/blob"
	"cubby/internal/storage/db"
	"cubby/internal/util/apierr"
	"cubby/internal/util/durable"
	"cubby/internal/util/ids"
	"cubby/internal/util/metrics"
)

const (
	// incomingDir, in the data directory, holds downloads until they are complete.
	incomingDir = "incoming"
	slowUpload  = 10 * time.Minute
)

// Store is safe for concurrent use.
type Store struct {
	records *db.Shared
	bucket  *blob.Bucket
	dir     string
	// ctx ends when Close starts. A transfer outlives a caller that cancels, since the next caller will need it too.
	ctx     context.Context
	cancel  context.CancelFunc
	flights singleflight.Group
	// pieces bounds the memory of all transfers together.
	pieces *semaphore.Weighted

	mu       sync.Mutex
	lastUsed map[string]time.Time
	// uploads stop the uploads under way, by name.
	uploads map[string]context.CancelFunc
}

// Open returns a store, and removes the partial downloads that a crash left.
func Open(records *db.Shared, bucket *blob.Bucket, dataDir string) (*Store, error) {
	s := &Store{
		records: records, bucket: bucket, dir: dataDir,
		pieces: semaphore.NewWeighted(piecesAtOnce), lastUsed: map[string]time.Time{}, uploads: map[string]context.CancelFunc{},
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	incoming := filepath.Join(dataDir, incomingDir)
	return s, errors.Join(os.RemoveAll(incoming), os.Mkdir(incoming, 0o700))
}

// Close stops the transfers under way.
func (s *Store) Close() error {
	s.cancel()
	return nil
}

// once joins the work under way for a key, or starts it.
func (s *Store) once(ctx context.Context, key string, work func() error) error {
	select {
	case result := <-s.flights.DoChan(key, func() (any, error) { return nil, work() }):
		return result.Err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Upload returns once the bucket has every file at or beneath root. The caller has half an hour to record the name.
func (s *Store) Upload(ctx context.Context, name, root string) error {
	if name == "" {
		return nil
	}
	s.use(name)
	return s.once(ctx, "upload "+name, func() error {
		ctx, end := s.beginUpload(name)
		defer end()
		for {
			// After a slow upload, the first files may already have been garbage collected.
			began := time.Now()
			if err := s.uploadMissing(ctx, name, root); err != nil || time.Since(began) < slowUpload {
				return err
			}
		}
	})
}

// beginUpload returns a context that ends when the name is released.
func (s *Store) beginUpload(name string) (_ context.Context, end func()) {
	ctx, cancel := context.WithCancel(s.ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.uploads[name] = cancel
	return ctx, func() { s.stopUpload(name) }
}

func (s *Store) stopUpload(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if cancel := s.uploads[name]; cancel != nil {
		cancel()
		delete(s.uploads, name)
	}
}

func (s *Store) uploadMissing(ctx context.Context, name, root string) error {
	pinned, err := s.records.PinObjects(ctx, name)
	if err != nil {
		return err
	}
	var missing []db.Object
	err = filepath.WalkDir(root, func(file string, entry fs.DirEntry, err error) error {
		path := strings.TrimPrefix(file, s.dir+"/")
		uploaded := slices.ContainsFunc(pinned, func(object db.Object) bool { return object.Path == path })
		// A temporary file may be in progress beside the finished files.
		if err == nil && !entry.IsDir() && filepath.Ext(file) != ".draft" && !uploaded {
			missing = append(missing, db.Object{ID: ids.New(), Name: name, Path: path})
		}
		return err
	})
	if err != nil || len(missing) == 0 {
		return err
	}
	return s.uploadObjects(ctx, missing)
}

// uploadObjects takes two transactions, however many files there are.
func (s *Store) uploadObjects(ctx context.Context, objects []db.Object) error {
	defer metrics.Phase("upload")()
	if err := s.records.BeginObjects(ctx, objects...); err != nil {
		return err
	}
	sending, sendCtx := errgroup.WithContext(ctx)
	for i, object := range objects {
		sending.Go(func() error {
			contents, err := s.uploadFile(sendCtx, object.ID, filepath.Join(s.dir, object.Path))
			encoded, _ := json.Marshal(contents) // Numbers and bytes always encode.
			objects[i].Manifest = string(encoded)
			return err
		})
	}
	err := sending.Wait()
	if err == nil {
		err = s.records.FinishObjects(ctx, objects...)
	}
	if err != nil {
		_ = s.records.AbandonObjects(s.ctx, objects...) // Otherwise they go when this process ends, or after a day.
	}
	return err
}

// Fetch returns once this node has every file that the bucket has under a name. root is the path that was given to
// Upload. A local file that was never uploaded is not an error.
func (s *Store) Fetch(ctx context.Context, name, root string) error {
	if name == "" {
		return nil
	}
	s.use(name)
	if found, err := os.Stat(root); err == nil && !found.IsDir() {
		return nil
	}
	return s.once(ctx, "fetch "+name, func() error {
		objects, err := s.newestObjects(s.ctx, name)
		if err == nil {
			err = s.downloadAll(slices.DeleteFunc(objects, func(object db.Object) bool {
				_, err := os.Stat(filepath.Join(s.dir, object.Path))
				return err == nil
			}))
		}
		if err != nil {
			return err
		}
		if _, err := os.Stat(root); err != nil {
			return apierr.New(apierr.Failed, "the cluster no longer has %s, which may just have been deleted",
				strings.TrimPrefix(root, s.dir+"/"))
		}
		return nil
	})
}

// Refetch replaces this node's copies with whatever files the bucket has under a name.
func (s *Store) Refetch(ctx context.Context, name string) error {
	return s.once(ctx, "refetch "+name, func() error {
		objects, err := s.newestObjects(s.ctx, name)
		if err != nil {
			return err
		}
		return s.downloadAll(objects)
	})
}

// newestObjects returns one object for each path, since two nodes may have uploaded the same file.
func (s *Store) newestObjects(ctx context.Context, name string) ([]db.Object, error) {
	objects, err := s.records.Objects(ctx, name)
	seen := map[string]bool{}
	return slices.DeleteFunc(objects, func(object db.Object) bool {
		older := seen[object.Path]
		seen[object.Path] = true
		return older
	}), err
}

func (s *Store) downloadAll(objects []db.Object) error {
	fetching, ctx := errgroup.WithContext(s.ctx)
	for _, object := range objects {
		fetching.Go(func() error { return s.downloadObject(ctx, object) })
	}
	return fetching.Wait()
}

func manifestOf(object db.Object) (contents manifest, err error) {
	if json.Unmarshal([]byte(object.Manifest), &contents) != nil || !filepath.IsLocal(object.Path) {
		return contents, fmt.Errorf("the record of the object %s is damaged: %w", object.ID, ErrDamaged)
	}
	return contents, nil
}

func (s *Store) downloadObject(ctx context.Context, object db.Object) error {
	defer metrics.Phase("download")()
	contents, err := manifestOf(object)
	if err != nil {
		return err
	}
	temp, final := filepath.Join(s.dir, incomingDir, ids.New()), filepath.Join(s.dir, object.Path)
	defer os.Remove(temp)
	err = s.downloadFile(ctx, object, contents, temp)
	if errors.Is(err, syscall.ENOSPC) {
		return apierr.New(apierr.NoSpace, "the node's disk has no room for %s", object.Path)
	}
	if err == nil {
		err = durable.MakeDirs(s.dir, filepath.Dir(object.Path))
	}
	if err != nil {
		return err
	}
	return durable.Publish(temp, final)
}

// Release lets a name's files be collected as soon as no record references it, without the usual hour's grace.
// It stops their upload, which would hold up other transfers for nothing.
func (s *Store) Release(name string) {
	if name == "" {
		return
	}
	s.stopUpload(name)
	if err := s.records.ReleaseObjects(s.ctx, name); err != nil {
		slog.Debug("cannot release files of the bucket; they go later", "name", name, "error", err)
	}
}

// Collect removes from the bucket the files that no record references.
func (s *Store) Collect(ctx context.Context) error {
	garbage, err := s.records.MarkGarbageObjects(ctx, time.Now())
	for batch := range slices.Chunk(garbage, 256) {
		var removing errgroup.Group
		removing.SetLimit(piecesAtOnce)
		for _, id := range batch {
			removing.Go(func() error { return s.bucket.RemoveAll(ctx, folderOf(id)) })
		}
		if err := removing.Wait(); err != nil {
			return err
		}
		if err := s.records.DeleteObjects(ctx, batch); err != nil {
			return err
		}
	}
	return err
}

// Verify reads and checks every piece that the bucket has under a name. found is false if there are no such files.
func (s *Store) Verify(ctx context.Context, name string) (found bool, err error) {
	objects, err := s.newestObjects(ctx, name)
	for i := 0; err == nil && i < len(objects); i++ {
		var contents manifest
		if contents, err = manifestOf(objects[i]); err == nil {
			err = s.downloadPieces(ctx, objects[i], contents, discardWriter{})
		}
	}
	return len(objects) > 0, err
}

type discardWriter struct{}

func (discardWriter) WriteAt(data []byte, _ int64) (int, error) { return len(data), nil }
