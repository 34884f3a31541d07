package db

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"cubby/internal/model"
	"cubby/internal/util/apierr"
)

const selectVolumes = `SELECT id, project, name, size_mb, created_at, node, parked_as FROM volumes `

func scanVolume(rows *sql.Rows) (volume model.Volume, err error) {
	var createdAt int64
	err = rows.Scan(&volume.ID, &volume.Project, &volume.Name, &volume.SizeMB, &createdAt, &volume.Node, &volume.OffloadedAs)
	volume.CreatedAt = time.UnixMicro(createdAt).UTC()
	return volume, err
}

// InsertVolume stores a volume, unless its name is taken, or it would exceed the project's volume count or storage
// quota.
func (s *Store) InsertVolume(ctx context.Context, volume model.Volume, most int) error {
	return s.write(ctx, func(tx txn) error {
		var count int
		if err := tx.QueryRow(`SELECT count(*) FROM volumes WHERE project = $1`, volume.Project).Scan(&count); err != nil {
			return err
		}
		if count >= most {
			return apierr.New(apierr.Conflict, "a project may have %d volumes at most; delete one first", most)
		}
		quota, err := tx.quotaOf(volume.Project)
		if err == nil {
			err = admitStorage(quota, tx, volume.Project, int64(volume.SizeMB)<<20)
		}
		if err != nil {
			return err
		}
		err = tx.QueryRow(`INSERT INTO volumes (id, project, name, size_mb, created_at, node) VALUES ($1, $2, $3, $4, $5, $6)
			ON CONFLICT (project, name) DO NOTHING RETURNING id`,
			volume.ID, volume.Project, volume.Name, volume.SizeMB, volume.CreatedAt.UnixMicro(), s.node).Scan(new(string))
		if errors.Is(err, sql.ErrNoRows) {
			return apierr.New(apierr.Invalid, "a volume named %q already exists", volume.Name)
		}
		return err
	})
}

// Volume finds a project's volume by its id or, failing that, its name.
func (s *Store) Volume(ctx context.Context, project, idOrName string) (model.Volume, error) {
	return queryOne(ctx, s, scanVolume, selectVolumes+`WHERE id = $2 AND project = $1 OR project = $1 AND name = $2
		ORDER BY id = $2 DESC`, project, idOrName)
}

// Volumes lists a project's volumes by name.
func (s *Store) Volumes(ctx context.Context, project string) ([]model.Volume, error) {
	return queryAll(ctx, s, scanVolume, selectVolumes+`WHERE project = $1 ORDER BY name`, project)
}

// VolumeIDs lists the volumes, of every project, whose disks this node has.
func (s *Store) VolumeIDs(ctx context.Context) ([]string, error) {
	return queryAll(ctx, s, scanValue[string], `SELECT id FROM volumes WHERE node = $1`, s.node)
}

// DeleteVolume removes a volume's record, unless a sandbox in any state has it.
func (s *Store) DeleteVolume(ctx context.Context, volume model.Volume) error {
	return s.write(ctx, func(tx txn) error {
		if _, err := tx.Exec(`SELECT id FROM volumes WHERE id = $1`+tx.locking(forUpdate), volume.ID); err != nil {
			return err
		}
		var users int
		var first sql.NullString
		err := tx.QueryRow(`SELECT count(*), min(sandbox_id) FROM sandbox_volumes WHERE volume_id = $1`,
			volume.ID).Scan(&users, &first)
		switch {
		case err != nil:
			return err
		case users == 1:
			return apierr.New(apierr.Conflict,
				"volume %s is in use by sandbox %s, which is running or paused; kill it first", volume.Name, first.String)
		case users > 1:
			return apierr.New(apierr.Conflict, "volume %s is in use by %d running or paused sandboxes, such as %s; "+
				"kill them first", volume.Name, users, first.String)
		}
		_, err = tx.Exec(`DELETE FROM volumes WHERE id = $1`, volume.ID)
		return err
	})
}

// referenceVolumes keeps a new sandbox's volumes from being deleted for as long as it has a record.
func referenceVolumes(tx txn, sandbox model.Sandbox) error {
	seen := map[string]bool{}
	for _, mount := range sandbox.Settings.Volumes {
		if seen[mount.VolumeID] {
			continue
		}
		seen[mount.VolumeID] = true
		err := tx.QueryRow(`INSERT INTO sandbox_volumes (sandbox_id, volume_id)
			SELECT $1, id FROM volumes WHERE id = $2 AND project = $3`+tx.locking(forKeyShare)+` RETURNING volume_id`,
			sandbox.ID, mount.VolumeID, sandbox.Project).Scan(new(string))
		if errors.Is(err, sql.ErrNoRows) {
			return apierr.New(apierr.Invalid, "volume %s has just been deleted", mount.Name)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
