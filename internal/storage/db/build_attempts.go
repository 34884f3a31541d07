package db

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"cubby/internal/model"
)

// keptAttempts is how many of a template's attempts are kept, besides those that are tagged or building.
const keptAttempts = 50

// AddAttempt records a waiting attempt, in its project's template of that name, and deletes old ones.
func (s *Store) AddAttempt(ctx context.Context, attempt model.Attempt) (model.Attempt, error) {
	size, sizeErr := json.Marshal(attempt.Size)
	tags, tagsErr := json.Marshal(attempt.Tags)
	err := s.write(ctx, func(tx txn) error {
		if err := errors.Join(sizeErr, tagsErr, joinTemplate(tx, &attempt.Template, attempt.CreatedAt)); err != nil {
			return err
		}
		_, addErr := tx.Exec(`INSERT INTO build_attempts
			(id, template_id, status, created_at, updated_at, size, runtime, tags, failed_stage, reason)
			VALUES ($1, $2, 'waiting', $3, $3, $4, $5, $6, '', '')`,
			attempt.ID, attempt.Template.ID, attempt.CreatedAt.UnixMicro(), string(size), attempt.Runtime, string(tags))
		_, pruneErr := tx.Exec(`DELETE FROM build_attempts WHERE template_id = $1 AND status <> 'building'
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
	return s.writeLazily(ctx, func(tx txn) error {
		return changedRow(tx.Exec(`UPDATE build_attempts SET status = 'building', updated_at = $2
			WHERE id = $1 AND status = 'waiting'`, id, time.Now().UnixMicro()))
	})
}

// FinishAttempt stores an attempt's build and tags it. It returns ErrNotFound unless the attempt was building.
func (s *Store) FinishAttempt(ctx context.Context, build model.Build, tags []string) error {
	size, err := json.Marshal(build.Spec.Size)
	if err != nil {
		return err
	}
	return s.write(ctx, func(tx txn) error {
		err := changedRow(tx.Exec(`UPDATE build_attempts SET status = 'ready', updated_at = $2, size = $3, runtime = $4
			WHERE id = $1 AND status = 'building'`,
			build.ID, time.Now().UnixMicro(), string(size), build.Spec.Runtime))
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
	return s.write(ctx, func(tx txn) error {
		_, err := tx.Exec(`UPDATE build_attempts SET status = 'error', updated_at = $2, failed_stage = $3, reason = $4
			WHERE `+condition,
			subject, time.Now().UnixMicro(), stage, storable(reason))
		return err
	})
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
	var match conditions
	match.add("template_id = ?", template.ID)
	if filter.ID != "" {
		match.add("id = ?", filter.ID)
	}
	match.addAnyOf("status IN (?)", filter.Statuses)
	match.addAnyOf("id IN (SELECT build_id FROM tags WHERE template_id = $1 AND tag IN (?))", filter.Tags)
	tail, err := match.paged(page, "created_at", "id")
	if err != nil {
		return nil, "", err
	}
	found, err := queryAll(ctx, s, func(rows *sql.Rows) (model.Attempt, error) {
		attempt := model.Attempt{Template: template}
		var created, updated int64
		var size, tags []byte
		if err := rows.Scan(&attempt.ID, &attempt.Status, &created, &updated, &size, &attempt.Runtime, &tags,
			&attempt.FailedStage, &attempt.Reason); err != nil {
			return attempt, err
		}
		attempt.CreatedAt, attempt.UpdatedAt = time.UnixMicro(created).UTC(), time.UnixMicro(updated).UTC()
		err := errors.Join(json.Unmarshal(size, &attempt.Size), json.Unmarshal(tags, &attempt.Tags))
		return attempt, err
	}, `SELECT id, status, created_at, updated_at, size, runtime, tags, failed_stage, reason FROM build_attempts`+tail,
		match.args...)
	found, next := cut(found, page, func(attempt model.Attempt) (time.Time, string) { return attempt.CreatedAt, attempt.ID })
	return found, next, err
}

// AddLogLines appends to an attempt's log. first is the number of lines that the log already has.
func (s *Store) AddLogLines(ctx context.Context, attemptID string, first int, lines []model.LogLine) error {
	return s.writeLazily(ctx, func(tx txn) error {
		for i, line := range lines {
			_, err := tx.Exec(`INSERT INTO build_logs (attempt_id, line, at, level, stage, message)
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
	var match conditions
	match.add("attempt_id = ?", attemptID)
	match.addAnyOf("level IN (?)", levels)
	if len(levels) == 0 {
		match.add("line >= ?", offset)
		offset = 0
	}
	return queryAll(ctx, s, func(rows *sql.Rows) (line model.LogLine, err error) {
		var at int64
		err = rows.Scan(&at, &line.Level, &line.Stage, &line.Message)
		line.At = time.UnixMicro(at).UTC()
		return line, err
	}, fmt.Sprintf(`SELECT at, level, stage, message FROM build_logs%s ORDER BY line LIMIT %d OFFSET %d`,
		match.where(), limit, offset), match.args...)
}
