package db

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"time"

	"cubby/internal/model"
	"cubby/internal/util/apierr"
)

// AddProject stores a new project, or returns ErrNameTaken.
func (s *Store) AddProject(ctx context.Context, project model.Project) error {
	err := s.changeRow(ctx, `INSERT INTO projects (id, created_at, quota) VALUES ($1, $2, $3) ON CONFLICT (id) DO NOTHING`,
		project.Name, project.CreatedAt.UnixMicro(), asJSON{project.Quota})
	return notFoundAs(err, ErrNameTaken)
}

func (s *Store) ChangeQuota(ctx context.Context, project string, change func(*model.Quota) error) error {
	return s.write(ctx, func(tx txn) error {
		quota, err := tx.quotaOf(project)
		if err == nil {
			err = change(&quota)
		}
		if err != nil {
			return err
		}
		return tx.exec(`UPDATE projects SET quota = $2 WHERE id = $1`, project, asJSON{quota})
	})
}

const selectProjects = `SELECT id, quota, created_at, deleted_at IS NOT NULL FROM projects `

func scanProject(rows *sql.Rows, project *model.Project) error {
	return rows.Scan(&project.Name, asJSON{&project.Quota}, asTime{&project.CreatedAt}, &project.Deleted)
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
		if err := tx.exec(`SELECT id FROM projects WHERE id = $1`+tx.locking(forUpdate), name); err != nil {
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
		if err := tx.changeRow(`UPDATE projects SET deleted_at = $2 WHERE id = $1 AND deleted_at IS NULL`,
			name, now); err != nil {
			return err
		}
		return tx.exec(`UPDATE api_keys SET revoked_at = $2 WHERE project = $1 AND revoked_at IS NULL`, name, now)
	})
}
