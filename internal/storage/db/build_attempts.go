package db

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"cubby/internal/model"
)

// keptAttempts is how many of a template's attempts are kept, besides those that are tagged or building.
const keptAttempts = 50

// AddAttempt records a waiting attempt, in its project's template of that name, and deletes old ones.
func (s *Store) AddAttempt(ctx context.Context, attempt model.Attempt) (model.Attempt, error) {
	err := s.write(ctx, func(tx txn) error {
		if err := joinTemplate(tx, &attempt.Template, attempt.CreatedAt); err != nil {
			return err
		}
		addErr := tx.exec(`INSERT INTO build_attempts
			(id, template_id, status, created_at, updated_at, size, runtime, tags, failed_stage, reason)
			VALUES ($1, $2, 'waiting', $3, $3, $4, $5, $6, '', '')`,
			attempt.ID, attempt.Template.ID, attempt.CreatedAt.UnixMicro(), asJSON{attempt.Size}, attempt.Runtime,
			asJSON{attempt.Tags})
		pruneErr := tx.exec(`DELETE FROM build_attempts WHERE template_id = $1 AND status <> 'building'
			AND id NOT IN (SELECT id FROM builds WHERE template_id = $1)
			AND id NOT IN (SELECT id FROM build_attempts WHERE template_id = $1 ORDER BY created_at DESC LIMIT $2)`,
			attempt.Template.ID, keptAttempts)
		return errors.Join(addErr, pruneErr)
	})
	attempt.Status, attempt.UpdatedAt = model.AttemptWaiting, attempt.CreatedAt
	return attempt, err
}

// BeginAttempt marks an attempt as building. It returns ErrNotFound unless the attempt was waiting.
func (s *Store) BeginAttempt(ctx context.Context, id string) error {
	return s.changeRowLazily(ctx, `UPDATE build_attempts SET status = 'building', updated_at = $2
		WHERE id = $1 AND status = 'waiting'`, id, time.Now().UnixMicro())
}

// FinishAttempt stores an attempt's build and tags it. It returns ErrNotFound unless the attempt was building.
func (s *Store) FinishAttempt(ctx context.Context, build model.Build, tags []string) error {
	return s.write(ctx, func(tx txn) error {
		err := tx.changeRow(`UPDATE build_attempts SET status = 'ready', updated_at = $2, size = $3, runtime = $4
			WHERE id = $1 AND status = 'building'`,
			build.ID, time.Now().UnixMicro(), asJSON{build.Spec.Size}, build.Spec.Runtime)
		if err != nil {
			return err
		}
		return s.insertBuild(tx, build, tags)
	})
}

// FailAttempt marks an attempt as failed, unless it has already ended.
func (s *Store) FailAttempt(ctx context.Context, id, stage, reason string) error {
	return s.failAttempts(ctx, `id = $1 AND status IN ('waiting', 'building')`, id, stage, reason)
}

// FailAllAttempts fails a project's attempts that are building or, if project is "", every unfinished attempt.
func (s *Store) FailAllAttempts(ctx context.Context, project, reason string) error {
	if project == "" {
		return s.failAttempts(ctx, `$1 = '' AND status IN ('waiting', 'building')`, "", "", reason)
	}
	return s.failAttempts(ctx, `status = 'building' AND template_id IN (SELECT id FROM templates WHERE project = $1)`,
		project, "", reason)
}

func (s *Store) failAttempts(ctx context.Context, condition, subject, stage, reason string) error {
	return s.exec(ctx, `UPDATE build_attempts SET status = 'error', updated_at = $2, failed_stage = $3, reason = $4
		WHERE `+condition,
		subject, time.Now().UnixMicro(), stage, storable(reason))
}

// AttemptFilter filters a template's attempts. Zero fields match everything.
type AttemptFilter struct {
	ID       string
	Statuses []string
	// Tags keeps the attempts whose builds now have one of them.
	Tags []string
}

// Attempts lists one page of a template's attempts, and returns the next page's token.
func (s *Store) Attempts(
	ctx context.Context, template model.Template, filter AttemptFilter, page Page,
) ([]model.Attempt, string, error) {
	match := matching("template_id = ?", template.ID)
	match.addUnlessEmpty("id = ?", filter.ID)
	match.addAnyOf("status IN (?)", filter.Statuses)
	match.addAnyOf("id IN (SELECT build_id FROM tags WHERE template_id = $1 AND tag IN (?))", filter.Tags)
	scan := func(rows *sql.Rows, a *model.Attempt) error {
		a.Template = template
		return rows.Scan(&a.ID, &a.Status, asTime{&a.CreatedAt}, asTime{&a.UpdatedAt}, asJSON{&a.Size}, &a.Runtime,
			asJSON{&a.Tags}, &a.FailedStage, &a.Reason)
	}
	const query = `SELECT id, status, created_at, updated_at, size, runtime, tags, failed_stage, reason FROM build_attempts`
	return queryPage(ctx, s, scan, query, match, page,
		"created_at", "id", func(a model.Attempt) (time.Time, string) { return a.CreatedAt, a.ID })
}

// AddLogLines appends to an attempt's log. first is the number of lines that the log already has.
func (s *Store) AddLogLines(ctx context.Context, attemptID string, first int, lines []model.LogLine) error {
	return s.writeLazily(ctx, func(tx txn) error {
		for i, line := range lines {
			err := tx.exec(`INSERT INTO build_logs (attempt_id, line, at, level, stage, message)
				VALUES ($1, $2, $3, $4, $5, $6)`,
				attemptID, first+i, line.At.UnixMicro(), line.Level, line.Stage, line.Message)
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// LogLines reads part of an attempt's log. With levels, the offset counts only their lines.
func (s *Store) LogLines(ctx context.Context, attemptID string, levels []string, offset, limit int) ([]model.LogLine, error) {
	match := matching("attempt_id = ?", attemptID)
	match.addAnyOf("level IN (?)", levels)
	if len(levels) == 0 {
		match.add("line >= ?", offset)
		offset = 0
	}
	return queryAll(ctx, s, func(rows *sql.Rows, line *model.LogLine) error {
		return rows.Scan(asTime{&line.At}, &line.Level, &line.Stage, &line.Message)
	}, fmt.Sprintf(`SELECT at, level, stage, message FROM build_logs%s ORDER BY line LIMIT %d OFFSET %d`,
		match.where(), limit, offset), match.args...)
}
