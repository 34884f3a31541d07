package db

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"cubby/internal/model"
	"cubby/internal/util/apierr"
)

// AddProject stores a new project, or returns ErrNameTaken.
func (s *Store) AddProject(ctx context.Context, project model.Project) error {
	quota, err := json.Marshal(project.Quota)
	if err != nil {
		return err
	}
	err = s.write(ctx, func(tx txn) error {
		return changedRow(tx.Exec(`INSERT INTO projects (id, created_at, quota) VALUES ($1, $2, $3) ON CONFLICT (id) DO NOTHING`,
			project.Name, project.CreatedAt.UnixMicro(), string(quota)))
	})
	if errors.Is(err, ErrNotFound) {
		return ErrNameTaken
	}
	return err
}

// ChangeQuota applies change to a project's quota in a transaction.
func (s *Store) ChangeQuota(ctx context.Context, project string, change func(*model.Quota) error) error {
	return s.write(ctx, func(tx txn) error {
		quota, err := tx.quotaOf(project)
		if err == nil {
			err = change(&quota)
		}
		if err != nil {
			return err
		}
		encoded, err := json.Marshal(quota)
		if err != nil {
			return err
		}
		_, err = tx.Exec(`UPDATE projects SET quota = $2 WHERE id = $1`, project, string(encoded))
		return err
	})
}

const selectProjects = `SELECT id, quota, created_at, deleted_at IS NOT NULL FROM projects `

func scanProject(rows *sql.Rows) (project model.Project, err error) {
	var quota []byte
	var createdAt int64
	if err = rows.Scan(&project.Name, &quota, &createdAt, &project.Deleted); err == nil {
		err = json.Unmarshal(quota, &project.Quota)
	}
	project.CreatedAt = time.UnixMicro(createdAt).UTC()
	return project, err
}

// Project finds a project by name, even a deleted one.
func (s *Store) Project(ctx context.Context, name string) (model.Project, error) {
	return queryOne(ctx, s, scanProject, selectProjects+`WHERE id = $1`, name)
}

// Projects lists the projects that are not deleted, by name.
func (s *Store) Projects(ctx context.Context) ([]model.Project, error) {
	return queryAll(ctx, s, scanProject, selectProjects+`WHERE deleted_at IS NULL ORDER BY id`)
}

// DeleteProject marks an empty project as deleted, and revokes its keys.
func (s *Store) DeleteProject(ctx context.Context, name string) error {
	return s.write(ctx, func(tx txn) error {
		if _, err := tx.Exec(`SELECT id FROM projects WHERE id = $1`+tx.locking(forUpdate), name); err != nil {
			return err
		}
		var held []string
		for _, kind := range [][2]string{
			{"sandboxes", "sandboxes WHERE"}, {"templates or snapshots", "templates WHERE"}, {"volumes", "volumes WHERE"},
			{"secrets", "secrets WHERE"}, {"unfinished tasks", "tasks WHERE ended_at IS NULL AND"},
		} {
			var count int
			if err := tx.QueryRow(`SELECT count(*) FROM `+kind[1]+` project = $1`, name).Scan(&count); err != nil {
				return err
			}
			if count > 0 {
				held = append(held, fmt.Sprintf("%s (%d)", kind[0], count))
			}
		}
		if len(held) > 0 {
			return apierr.New(apierr.Conflict, "project %s still has %s; remove them first, with --project %[1]s",
				name, strings.Join(held, ", "))
		}
		now := time.Now().UnixMicro()
		if err := changedRow(tx.Exec(`UPDATE projects SET deleted_at = $2 WHERE id = $1 AND deleted_at IS NULL`,
			name, now)); err != nil {
			return err
		}
		_, err := tx.Exec(`UPDATE api_keys SET revoked_at = $2 WHERE project = $1 AND revoked_at IS NULL`, name, now)
		return err
	})
}
