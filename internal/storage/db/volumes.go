package db

import (
	"context"
	"database/sql"

	"cubby/internal/model"
	"cubby/internal/util/apierr"
)

const selectVolumes = `SELECT id, project, name, size_mb, created_at, node, parked_as FROM volumes `

func scanVolume(rows *sql.Rows, v *model.Volume) error {
	return rows.Scan(&v.ID, &v.Project, &v.Name, &v.SizeMB, asTime{&v.CreatedAt}, &v.Node, &v.OffloadedAs)
}

// InsertVolume stores a volume, unless its name is taken, or it would exceed the project's volume count or storage
// quota.
func (s *Store) InsertVolume(ctx context.Context, volume model.Volume, most int) error {
	return s.write(ctx, func(tx txn) error {
		tooMany := apierr.New(apierr.Conflict, "a project may have %d volumes at most; delete one first", most)
		if err := tx.checkLimit(most, tooMany, `volumes WHERE project = $1`, volume.Project); err != nil {
			return err
		}
		quota, err := tx.quotaOf(volume.Project)
		if err == nil {
			err = admitStorage(quota, tx, volume.Project, int64(volume.SizeMB)<<20)
		}
		if err != nil {
			return err
		}
		err = tx.changeRow(`INSERT INTO volumes (id, project, name, size_mb, created_at, node) VALUES ($1, $2, $3, $4, $5, $6)
			ON CONFLICT (project, name) DO NOTHING`,
			volume.ID, volume.Project, volume.Name, volume.SizeMB, volume.CreatedAt.UnixMicro(), s.node)
		return notFoundAs(err, apierr.New(apierr.Invalid, "a volume named %q already exists", volume.Name))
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
		if err := tx.exec(`SELECT id FROM volumes WHERE id = $1`+tx.locking(forUpdate), volume.ID); err != nil {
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
		return tx.exec(`DELETE FROM volumes WHERE id = $1`, volume.ID)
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
		err := tx.changeRow(`INSERT INTO sandbox_volumes (sandbox_id, volume_id)
			SELECT $1, id FROM volumes WHERE id = $2 AND project = $3`+tx.locking(forKeyShare),
			sandbox.ID, mount.VolumeID, sandbox.Project)
		if err != nil {
			return notFoundAs(err, apierr.New(apierr.Invalid, "volume %s has just been deleted", mount.Name))
		}
	}
	return nil
}
