package db

import (
	"context"
	"database/sql"
	"time"

	"cubby/internal/model"
)

// AddBuild stores a finished build and points its tag at it. It joins the
// project's template of that name, if there is one.
func (s *Store) AddBuild(ctx context.Context, build model.Build) (model.Build, error) {
	err := s.write(ctx, func(tx txn) error {
		if err := joinTemplate(tx, &build.Template, build.CreatedAt); err != nil {
			return err
		}
		return s.insertBuild(tx, build, []string{build.Tag})
	})
	return build, err
}

func (s *Store) insertBuild(tx txn, build model.Build, tags []string) error {
	spec, err := s.encryptJSON(buildSpec, build.Spec, build.ID)
	if err != nil {
		return err
	}
	err = tx.exec(`INSERT INTO builds
		(id, template_id, source_sandbox, created_at, image, snapshot_id, binary_digest, blueprint, warm_id, stored_bytes)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)`,
		build.ID, build.Template.ID, build.SourceSandbox, build.CreatedAt.UnixMicro(),
		build.Spec.Image, build.Spec.Snapshot.ID, build.Spec.Snapshot.Binary, spec, build.WarmID, build.Bytes)
	if err != nil {
		return err
	}
	return setTags(tx, build, tags, build.CreatedAt)
}

const selectBuilds = `SELECT b.id, t.id, t.project, t.name, t.kind, t.owner, g.tag, b.source_sandbox, b.created_at,
	b.blueprint, b.warm_id
	FROM templates t JOIN tags g ON g.template_id = t.id JOIN builds b ON b.id = g.build_id`

func (s *Store) scanBuild(rows *sql.Rows, build *model.Build) error {
	var spec string
	template := &build.Template
	err := rows.Scan(&build.ID, &template.ID, &template.Project, &template.Name, &template.Kind, &template.Owner,
		&build.Tag, &build.SourceSandbox, asTime{&build.CreatedAt}, &spec, &build.WarmID)
	if err != nil {
		return err
	}
	return s.decryptJSON(buildSpec, spec, &build.Spec, build.ID)
}

// TaggedBuild finds the build that a tag of a project's template points at. A build's id is accepted as a tag.
func (s *Store) TaggedBuild(ctx context.Context, project, idOrName, tag string) (model.Build, error) {
	return queryOne(ctx, s, s.scanBuild, selectBuilds+` WHERE t.project = $1 AND (t.id = $2 OR t.name = $2)
		AND (g.tag = $3 OR b.id = $3)`, project, idOrName, tag)
}

// PublicBuild is TaggedBuild for public templates. An id needs no owner.
func (s *Store) PublicBuild(ctx context.Context, owner, idOrName, tag string) (model.Build, error) {
	return queryOne(ctx, s, s.scanBuild, selectBuilds+` WHERE t.public AND (t.id = $2 OR t.project = $1 AND t.name = $2)
		AND (g.tag = $3 OR b.id = $3)`, owner, idOrName, tag)
}

func (s *Store) Build(ctx context.Context, project, id string) (model.Build, error) {
	return queryOne(ctx, s, s.scanBuild, selectBuilds+` WHERE t.project = $1 AND b.id = $2`, project, id)
}

// Builds lists a template's builds, each once for every tag that it has.
func (s *Store) Builds(ctx context.Context, templateID string) ([]model.Build, error) {
	return queryAll(ctx, s, s.scanBuild, selectBuilds+` WHERE t.id = $1 ORDER BY b.created_at DESC`, templateID)
}

// SnapshotFilter filters a list. Zero fields match everything.
type SnapshotFilter struct {
	Project, Owner, SandboxID, Name, Tag string
}

// Snapshots lists one page of a project's snapshots, and returns the next page's token.
func (s *Store) Snapshots(ctx context.Context, filter SnapshotFilter, page Page) ([]model.Build, string, error) {
	match := matching("t.project = ? AND t.kind = ?", filter.Project, string(model.KindSnapshot))
	match.addUnlessEmpty("t.owner = ?", filter.Owner)
	match.addUnlessEmpty("b.source_sandbox = ?", filter.SandboxID)
	match.addUnlessEmpty("(t.id = ? OR t.name = ?)", filter.Name)
	match.addUnlessEmpty("g.tag = ?", filter.Tag)
	// A build has a row for each of its tags, and a page may end among them.
	position := func(b model.Build) (time.Time, string) { return b.CreatedAt, b.ID + ":" + b.Tag }
	return queryPage(ctx, s, s.scanBuild, selectBuilds, match, page, "b.created_at", "b.id || ':' || g.tag", position)
}
