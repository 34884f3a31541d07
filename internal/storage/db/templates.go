package db

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"time"

	"cubby/internal/model"
)

var (
	// ErrNameTaken means that a template of another kind or owner has the name.
	ErrNameTaken = errors.New("the name is taken")
	// ErrTemplateInUse means that sandboxes of the template exist.
	ErrTemplateInUse = errors.New("the template is in use")
)

// joinTemplate sets template.ID to the id of the project's template of that name, which it adds if there is none.
func joinTemplate(tx txn, template *model.Template, at time.Time) error {
	var kind model.TemplateKind
	var owner string
	// Ids and names are looked up alike, so a name could otherwise stand in for another template.
	var shadows bool
	err := tx.QueryRow(`SELECT EXISTS (SELECT 1 FROM templates WHERE id = $2 AND NOT (project = $1 AND name = $2))`,
		template.Project, template.Name).Scan(&shadows)
	if err != nil || shadows {
		return cmp.Or(err, ErrNameTaken)
	}
	err = tx.QueryRow(`INSERT INTO templates (id, project, name, kind, created_at, owner, build_count)
		VALUES ($1, $2, $3, $4, $5, $6, 1)
		ON CONFLICT (project, name) DO UPDATE SET build_count = templates.build_count + 1 RETURNING id, kind, owner`,
		template.ID, template.Project, template.Name, string(template.Kind), at.UnixMicro(),
		template.Owner).Scan(&template.ID, &kind, &owner)
	if err == nil && (kind != template.Kind || owner != template.Owner) {
		return ErrNameTaken
	}
	return err
}

// countSpawn leaves out built-in templates, which have no record, and other projects' use of a public one.
func countSpawn(tx txn, sandbox model.Sandbox) error {
	if sandbox.TemplateID == sandbox.Alias {
		return nil
	}
	return tx.exec(`UPDATE templates SET spawn_count = spawn_count + 1, last_spawned_at = $2 WHERE id = $1 AND project = $3`,
		sandbox.TemplateID, sandbox.StartedAt.UnixMicro(), sandbox.Project)
}

const selectTemplates = `SELECT id, project, name, kind, owner, public, created_at, build_count, spawn_count,
	last_spawned_at FROM templates`

func scanTemplate(rows *sql.Rows, t *model.TemplateDetail) error {
	var spawned *int64
	err := rows.Scan(&t.ID, &t.Project, &t.Name, &t.Kind, &t.Owner, &t.Public, asTime{&t.CreatedAt}, &t.BuildCount,
		&t.SpawnCount, &spawned)
	if spawned != nil {
		t.LastSpawnedAt = new(time.UnixMicro(*spawned).UTC())
	}
	return err
}

// Template finds one of a project's templates, of any kind.
func (s *Store) Template(ctx context.Context, project, idOrName string) (model.TemplateDetail, error) {
	return queryOne(ctx, s, scanTemplate, selectTemplates+` WHERE project = $1 AND (id = $2 OR name = $2)`, project, idOrName)
}

// Templates lists one page of a project's templates that are not snapshots, and returns the next page's token.
func (s *Store) Templates(ctx context.Context, project string, page Page) ([]model.TemplateDetail, string, error) {
	match := matching("project = ? AND kind = ?", project, string(model.KindRecipe))
	return queryPage(ctx, s, scanTemplate, selectTemplates, match, page,
		"created_at", "id", func(t model.TemplateDetail) (time.Time, string) { return t.CreatedAt, t.ID })
}

// CountTemplates counts a project's templates that are not snapshots.
func (s *Store) CountTemplates(ctx context.Context, project string) (int, error) {
	return queryOne(ctx, s, scanValue[int], `SELECT count(*) FROM templates WHERE project = $1 AND kind = $2`,
		project, string(model.KindRecipe))
}

// PublishTemplate opens a template to other projects, or closes it.
func (s *Store) PublishTemplate(ctx context.Context, templateID string, public bool) error {
	return s.exec(ctx, `UPDATE templates SET public = $2 WHERE id = $1`, templateID, public)
}

// DeleteTemplate removes a template with all its builds and logs, unless its project has sandboxes created from it. A
// snapshot can be deleted even then.
func (s *Store) DeleteTemplate(ctx context.Context, template model.Template) error {
	return s.write(ctx, func(tx txn) error {
		var inUse bool
		err := tx.QueryRow(`SELECT EXISTS (SELECT 1 FROM sandboxes WHERE project = $1 AND template_id = $2)`,
			template.Project, template.ID).Scan(&inUse)
		if err != nil || inUse && template.Kind != model.KindSnapshot {
			return cmp.Or(err, ErrTemplateInUse)
		}
		return tx.exec(`DELETE FROM templates WHERE id = $1`, template.ID)
	})
}

// Tags lists a template's tags, newest first.
func (s *Store) Tags(ctx context.Context, templateID string) ([]model.Tag, error) {
	return queryAll(ctx, s, func(rows *sql.Rows, tag *model.Tag) error {
		return rows.Scan(&tag.Name, &tag.BuildID, asTime{&tag.CreatedAt})
	}, `SELECT tag, build_id, created_at FROM tags WHERE template_id = $1 ORDER BY created_at DESC, tag`, templateID)
}

// SetTags points tags at a build, and removes the builds that are left without one.
func (s *Store) SetTags(ctx context.Context, build model.Build, tags []string, at time.Time) error {
	return s.write(ctx, func(tx txn) error { return setTags(tx, build, tags, at) })
}

// setTags leaves alone a tag that was set after at: of two builds, the one asked for last wins.
func setTags(tx txn, build model.Build, tags []string, at time.Time) error {
	for _, tag := range tags {
		err := tx.exec(`INSERT INTO tags (template_id, tag, build_id, created_at) VALUES ($1, $2, $3, $4)
			ON CONFLICT (template_id, tag) DO UPDATE SET build_id = excluded.build_id, created_at = excluded.created_at
			WHERE tags.created_at <= excluded.created_at OR $5`,
			build.Template.ID, tag, build.ID, at.UnixMicro(), build.Template.Kind == model.KindSnapshot)
		if err != nil {
			return err
		}
	}
	return dropUntagged(tx, build.Template.ID)
}

// DeleteTags removes tags, and the builds that are left without one. If one of them does not exist, nothing changes.
func (s *Store) DeleteTags(ctx context.Context, templateID string, tags []string) error {
	return s.write(ctx, func(tx txn) error {
		for _, tag := range tags {
			if err := tx.changeRow(`DELETE FROM tags WHERE template_id = $1 AND tag = $2`, templateID, tag); err != nil {
				return err
			}
		}
		return dropUntagged(tx, templateID)
	})
}

// dropUntagged also removes a snapshot's template with its last build.
func dropUntagged(tx txn, templateID string) error {
	buildsErr := tx.exec(`DELETE FROM builds WHERE template_id = $1
		AND id NOT IN (SELECT build_id FROM tags WHERE template_id = $1)`, templateID)
	templateErr := tx.exec(`DELETE FROM templates WHERE id = $1 AND kind = $2
		AND NOT EXISTS (SELECT 1 FROM builds WHERE template_id = $1)`, templateID, string(model.KindSnapshot))
	return errors.Join(buildsErr, templateErr)
}
