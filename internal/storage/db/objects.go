package db

import (
	"context"
	"database/sql"
	"errors"
	"time"
)

const (
	// objectGrace is how long a node has to record an object that it has uploaded, or found in the bucket.
	objectGrace = time.Hour
	// touchAfter avoids a write to an image's row at every pause.
	touchAfter = 10 * time.Minute
	// longestUpload expires an object whose uploader could not record its failure.
	longestUpload = 24 * time.Hour
	// builtInOverlap keeps an earlier recipe's image for the nodes that are not upgraded yet.
	builtInOverlap = 30 * 24 * time.Hour
)

// Object is one file in the bucket.
type Object struct {
	ID string
	// Name identifies the image, snapshot, binary or offloaded volume. Path is relative to a data directory.
	Name, Path string
	Manifest   string
	touchedAt  time.Time
}

// BeginObjects records uploads before they start, so that none is ever forgotten.
func (s *Shared) BeginObjects(ctx context.Context, objects ...Object) error {
	return s.changeObjects(ctx, objects, func(tx txn, object Object) error {
		return tx.exec(`INSERT INTO objects (id, name, path, sender, touched_at) VALUES ($1, $2, $3, $4, $5)`,
			object.ID, object.Name, object.Path, s.db.run, time.Now().UnixMicro())
	})
}

// FinishObjects makes uploads available, all at once.
func (s *Shared) FinishObjects(ctx context.Context, objects ...Object) error {
	return s.changeObjects(ctx, objects, func(tx txn, object Object) error {
		return tx.changeRow(`UPDATE objects SET manifest = $2, touched_at = $3 WHERE id = $1 AND sender = $4`,
			object.ID, object.Manifest, time.Now().UnixMicro(), s.db.run)
	})
}

// AbandonObjects marks failed uploads as garbage.
func (s *Shared) AbandonObjects(ctx context.Context, objects ...Object) error {
	return s.changeObjects(ctx, objects, func(tx txn, object Object) error {
		return tx.exec(`UPDATE objects SET sender = '' WHERE id = $1 AND manifest IS NULL`, object.ID)
	})
}

func (s *Shared) changeObjects(ctx context.Context, objects []Object, change func(txn, Object) error) error {
	return s.writeLazily(ctx, func(tx txn) error {
		for _, object := range objects {
			if err := change(tx, object); err != nil {
				return err
			}
		}
		return nil
	})
}

const objectColumns = `id, name, path, manifest, touched_at`

func scanObject(rows *sql.Rows, object *Object) error {
	return rows.Scan(&object.ID, &object.Name, &object.Path, &object.Manifest, asTime{&object.touchedAt})
}

// Objects lists the completely uploaded files with a name, newest first.
func (s *Shared) Objects(ctx context.Context, name string) ([]Object, error) {
	return queryAll(ctx, s.Store, scanObject, `SELECT `+objectColumns+` FROM objects
		WHERE name = $1 AND manifest IS NOT NULL ORDER BY touched_at DESC`, name)
}

// PinObjects is Objects for a caller that is about to record the name. It defers their garbage collection until then.
func (s *Shared) PinObjects(ctx context.Context, name string) ([]Object, error) {
	held, err := s.Objects(ctx, name)
	if err != nil || len(held) == 0 || time.Since(held[len(held)-1].touchedAt) < touchAfter {
		return held, err
	}
	err = s.writeLazily(ctx, func(tx txn) (err error) {
		held, err = collect(tx, scanObject, `UPDATE objects SET touched_at = $2 WHERE name = $1 AND manifest IS NOT NULL
			RETURNING `+objectColumns, name, time.Now().UnixMicro())
		return err
	})
	return held, err
}

// ReleaseObjects says that no new record will reference a name, so its files may be collected with the last record.
func (s *Shared) ReleaseObjects(ctx context.Context, name string) error {
	return s.execLazily(ctx, `UPDATE objects SET touched_at = 0 WHERE name = $1 AND manifest IS NOT NULL`, name)
}

// UploadedNames returns those of names that the bucket has.
func (s *Shared) UploadedNames(ctx context.Context, names []string) ([]string, error) {
	return queryAll(ctx, s.Store, scanValue[string], `SELECT DISTINCT name FROM objects
		WHERE name = ANY($1) AND manifest IS NOT NULL`, names)
}

// MarkGarbageObjects marks the files that no record references, and lists all objects that should be removed from the
// bucket.
func (s *Shared) MarkGarbageObjects(ctx context.Context, now time.Time) ([]string, error) {
	ctx = asMaintenance(ctx)
	err := s.execLazily(ctx, `UPDATE objects SET manifest = NULL, sender = '' WHERE manifest IS NOT NULL AND touched_at < $1
		AND NOT EXISTS (SELECT 1 FROM (
			SELECT unnest(ARRAY[image, snapshot_id, binary_digest]) FROM sandboxes
			UNION SELECT unnest(ARRAY[image, snapshot_id, binary_digest]) FROM builds
			UNION SELECT parked_as FROM volumes UNION SELECT digest FROM built_ins
		) AS recorded (name) WHERE recorded.name = objects.name)`, now.Add(-objectGrace).UnixMicro())
	if err != nil {
		return nil, err
	}
	return queryAll(ctx, s.Store, scanValue[string], `SELECT id FROM objects
		WHERE manifest IS NULL AND (touched_at < $1 OR sender NOT IN (SELECT run FROM nodes))`,
		now.Add(-longestUpload).UnixMicro())
}

// DeleteObjects deletes the rows of objects that have been removed from the bucket.
func (s *Shared) DeleteObjects(ctx context.Context, ids []string) error {
	return s.execLazily(ctx, `DELETE FROM objects WHERE id = ANY($1) AND manifest IS NULL`, ids)
}

// BuiltIn is the image that all nodes use for a recipe.
type BuiltIn struct {
	Recipe, Series, Digest string
	// Image is JSON.
	Image string
}

// BuiltInImage returns the Image for a recipe, or ErrNotFound.
func (s *Shared) BuiltInImage(ctx context.Context, recipe string) (string, error) {
	return queryOne(ctx, s.Store, scanValue[string], `SELECT image FROM built_ins WHERE recipe = $1`, recipe)
}

// OfferBuiltIn records a recipe's image, unless another node was quicker.
func (s *Shared) OfferBuiltIn(ctx context.Context, offered BuiltIn) error {
	now := time.Now()
	return s.write(ctx, func(tx txn) error {
		pruneErr := tx.exec(`DELETE FROM built_ins WHERE series = $1
			AND created_at < (SELECT max(created_at) FROM built_ins WHERE series = $1 AND created_at < $2)`,
			offered.Series, now.Add(-builtInOverlap).UnixMicro())
		addErr := tx.exec(`INSERT INTO built_ins (recipe, series, digest, image, created_at)
			VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING`,
			offered.Recipe, offered.Series, offered.Digest, offered.Image, now.UnixMicro())
		return errors.Join(pruneErr, addErr)
	})
}
