// Package remote keeps a cluster's files in its bucket: images, snapshots, the
// builds of Cubby that restore them, and volumes on the move. A node has its
// copy of each at the same path of its data directory.
//
// A file is recorded before it is sent, and leaves the bucket only once no record
// names it. So no failure loses one that is needed, or forgets one that is not.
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
	// incomingDir, in the data directory, holds files until they are whole.
	incomingDir = "incoming"
	slowUpload  = 10 * time.Minute
)

// Store is safe for concurrent use. Nil stands for a server on its own, whose disk is all that there is.
type Store struct {
	records *db.Shared
	bucket  *blob.Bucket
	dir     string
	// ctx ends when Close starts. A transfer outlives a client that gives up, since the next will want it too.
	ctx     context.Context
	cancel  context.CancelFunc
	flights singleflight.Group
	// pieces bounds the memory of all transfers together.
	pieces *semaphore.Weighted

	mu       sync.Mutex
	lastUsed map[string]time.Time
}

// Open drops what a crash left half fetched.
func Open(records *db.Shared, bucket *blob.Bucket, dataDir string) (*Store, error) {
	d := &Store{records: records, bucket: bucket, dir: dataDir, pieces: semaphore.NewWeighted(piecesAtOnce), lastUsed: map[string]time.Time{}}
	d.ctx, d.cancel = context.WithCancel(context.Background())
	incoming := filepath.Join(dataDir, incomingDir)
	return d, errors.Join(os.RemoveAll(incoming), os.Mkdir(incoming, 0o700))
}

// Close stops the transfers under way.
func (d *Store) Close() error {
	d.cancel()
	return nil
}

// once joins the work under way for a key, or starts it.
func (d *Store) once(ctx context.Context, key string, work func() error) error {
	select {
	case result := <-d.flights.DoChan(key, func() (any, error) { return nil, work() }):
		return result.Err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// Upload returns once the bucket has every file at or beneath root. The caller has half an hour to record the name.
func (d *Store) Upload(ctx context.Context, name, root string) error {
	if d == nil || name == "" {
		return nil
	}
	d.use(name)
	return d.once(ctx, "keep "+name, func() error {
		for {
			// After a slow one, the files that went first may have been taken for rubbish.
			began := time.Now()
			if err := d.sendMissing(name, root); err != nil || time.Since(began) < slowUpload {
				return err
			}
		}
	})
}

func (d *Store) sendMissing(name, root string) error {
	held, err := d.records.HoldObjects(d.ctx, name)
	if err != nil {
		return err
	}
	sending, ctx := errgroup.WithContext(d.ctx)
	err = filepath.WalkDir(root, func(file string, entry fs.DirEntry, err error) error {
		path := strings.TrimPrefix(file, d.dir+"/")
		// A draft may be under way beside the files that are finished.
		if err == nil && !entry.IsDir() && filepath.Ext(file) != ".draft" && !slices.ContainsFunc(held, func(object db.Object) bool { return object.Path == path }) {
			sending.Go(func() error { return d.send(ctx, db.Object{ID: ids.New(), Name: name, Path: path}) })
		}
		return err
	})
	return errors.Join(sending.Wait(), err)
}

func (d *Store) send(ctx context.Context, object db.Object) error {
	defer metrics.Phase("upload")()
	if err := d.records.BeginObject(ctx, object); err != nil {
		return err
	}
	contents, err := d.upload(ctx, object.ID, filepath.Join(d.dir, object.Path))
	if err == nil {
		encoded, _ := json.Marshal(contents) // Numbers and bytes always encode.
		object.Manifest = string(encoded)
		err = d.records.FinishObject(ctx, object)
	}
	if err != nil {
		_ = d.records.AbandonObject(ctx, object.ID) // Or else it goes with this run, or after a day.
	}
	return err
}

// Fetch returns once this node has every file that the bucket has under a name.
// Root is where Keep found them. What never left this node is no error.
func (d *Store) Fetch(ctx context.Context, name, root string) error {
	if d == nil || name == "" {
		return nil
	}
	d.use(name)
	if found, err := os.Stat(root); err == nil && !found.IsDir() {
		return nil
	}
	return d.once(ctx, "fetch "+name, func() error {
		objects, err := d.newestObjects(d.ctx, name)
		if err == nil {
			err = d.receiveAll(slices.DeleteFunc(objects, func(object db.Object) bool {
				_, absent := os.Stat(filepath.Join(d.dir, object.Path))
				return absent == nil
			}))
		}
		if err != nil {
			return err
		}
		if _, err := os.Stat(root); err != nil {
			return apierr.New(apierr.Failed, "the cluster no longer has %s, which may just have been deleted", strings.TrimPrefix(root, d.dir+"/"))
		}
		return nil
	})
}

// Refetch replaces this node's copies with whatever files the bucket has under a name.
func (d *Store) Refetch(ctx context.Context, name string) error {
	return d.once(ctx, "refetch "+name, func() error {
		objects, err := d.newestObjects(d.ctx, name)
		if err != nil {
			return err
		}
		return d.receiveAll(objects)
	})
}

// newestObjects gives one for each path, since two nodes may have sent the same file.
func (d *Store) newestObjects(ctx context.Context, name string) ([]db.Object, error) {
	objects, err := d.records.Objects(ctx, name)
	seen := map[string]bool{}
	return slices.DeleteFunc(objects, func(object db.Object) bool {
		older := seen[object.Path]
		seen[object.Path] = true
		return older
	}), err
}

func (d *Store) receiveAll(objects []db.Object) error {
	fetching, ctx := errgroup.WithContext(d.ctx)
	for _, object := range objects {
		fetching.Go(func() error { return d.receive(ctx, object) })
	}
	return fetching.Wait()
}

func manifestOf(object db.Object) (contents manifest, err error) {
	if json.Unmarshal([]byte(object.Manifest), &contents) != nil || !filepath.IsLocal(object.Path) {
		return contents, fmt.Errorf("the record of the object %s is damaged: %w", object.ID, ErrDamaged)
	}
	return contents, nil
}

func blameBucket(object db.Object, err error) error {
	if errors.Is(err, ErrDamaged) {
		return fmt.Errorf("the bucket's copy of %s is damaged: %w", object.Path, err)
	}
	return err
}

func (d *Store) receive(ctx context.Context, object db.Object) error {
	defer metrics.Phase("download")()
	contents, err := manifestOf(object)
	if err != nil {
		return err
	}
	draft, final := filepath.Join(d.dir, incomingDir, ids.New()), filepath.Join(d.dir, object.Path)
	defer os.Remove(draft)
	err = blameBucket(object, d.download(ctx, object.ID, contents, draft))
	if errors.Is(err, syscall.ENOSPC) {
		return apierr.New(apierr.NoSpace, "the node's disk has no room for %s", object.Path)
	}
	if err == nil {
		err = durable.MakeDirs(d.dir, filepath.Dir(object.Path))
	}
	if err != nil {
		return err
	}
	return durable.Publish(draft, final)
}

// Release lets a name's files leave the bucket as soon as no record has it, and not only an hour after they came.
func (d *Store) Release(name string) {
	if d == nil || name == "" {
		return
	}
	if err := d.records.ReleaseObjects(d.ctx, name); err != nil {
		slog.Debug("cannot release files of the bucket; they go later", "name", name, "error", err)
	}
}

// Collect removes from the bucket what no record names.
func (d *Store) Collect(ctx context.Context) error {
	if d == nil {
		return nil
	}
	doomed, err := d.records.CondemnObjects(ctx, time.Now())
	for batch := range slices.Chunk(doomed, 256) {
		var removing errgroup.Group
		removing.SetLimit(piecesAtOnce)
		for _, id := range batch {
			removing.Go(func() error { return d.bucket.RemoveAll(ctx, folderOf(id)) })
		}
		if err := removing.Wait(); err != nil {
			return err
		}
		if err := d.records.ForgetObjects(ctx, batch); err != nil {
			return err
		}
	}
	return err
}
