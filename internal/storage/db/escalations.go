package db

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"cubby/internal/model"
)

const openEscalation = "status IN ('pending', 'approved', 'granted')"

// ErrTooMany means that a record would be one over its limit.
var ErrTooMany = errors.New("too many records")

// AddEscalation stores a new escalation, or returns ErrTooMany if its requester already has mostOpen open.
func (s *Store) AddEscalation(ctx context.Context, e model.Escalation, mostOpen int) error {
	return s.write(ctx, func(tx txn) error {
		err := tx.checkLimit(mostOpen, ErrTooMany, `escalations WHERE project = $1 AND requester = $2 AND `+openEscalation,
			e.Project, e.Requester)
		if err == nil {
			err = tx.exec(`INSERT INTO escalations (id, project, requester, status, created_at, record)
				VALUES ($1, $2, $3, $4, $5, $6)`,
				e.ID, e.Project, e.Requester, string(e.Status), e.CreatedAt.UnixMicro(), asJSON{e})
		}
		if err != nil {
			return err
		}
		return auditSteps(tx, e, e.Steps)
	})
}

func auditSteps(tx txn, e model.Escalation, steps []model.EscalationStep) error {
	for _, step := range steps {
		entry := model.AuditEntry{
			Project: e.Project, At: step.At, Actor: step.By, Action: "escalation." + string(step.Status), Target: e.ID,
			Outcome: model.AuditDone, Detail: step.Note,
		}
		switch step.Status {
		case model.EscalationPending:
			entry.Action, entry.Detail = "escalation.requested", fmt.Sprintf("%s for %s: %s", e.Profile, e.Duration, e.Reason)
		case model.EscalationGranted:
			entry.Detail = "sandbox " + e.Sandbox
		}
		if err := audit(tx, entry); err != nil {
			return err
		}
	}
	return nil
}

// MoveEscalation stores an escalation's latest step. It returns ErrNotFound unless the stored status is from.
func (s *Store) MoveEscalation(ctx context.Context, from model.EscalationStatus, e model.Escalation) error {
	return s.write(ctx, func(tx txn) error {
		err := tx.changeRow(`UPDATE escalations SET status = $1, record = $2 WHERE id = $3 AND status = $4`,
			string(e.Status), asJSON{e}, e.ID, string(from))
		if err != nil {
			return err
		}
		return auditSteps(tx, e, e.Steps[len(e.Steps)-1:])
	})
}

func scanEscalation(rows *sql.Rows, e *model.Escalation) error { return rows.Scan(asJSON{e}) }

func (s *Store) Escalation(ctx context.Context, project, id string) (model.Escalation, error) {
	return queryOne(ctx, s, scanEscalation, `SELECT record FROM escalations WHERE project = $1 AND id = $2`, project, id)
}

// EscalationFilter filters a list. Zero fields match everything.
type EscalationFilter struct {
	Project, Requester string
	Status             model.EscalationStatus
}

// Escalations lists one page of a project's escalations, and returns the next page's token.
func (s *Store) Escalations(ctx context.Context, filter EscalationFilter, page Page) ([]model.Escalation, string, error) {
	match := matching("project = ?", filter.Project)
	match.addUnlessEmpty("requester = ?", filter.Requester)
	match.addUnlessEmpty("status = ?", string(filter.Status))
	return queryPage(ctx, s, scanEscalation, `SELECT record FROM escalations`, match, page,
		"created_at", "id", func(e model.Escalation) (time.Time, string) { return e.CreatedAt, e.ID })
}

// OpenEscalations lists the open escalations of all projects.
func (s *Store) OpenEscalations(ctx context.Context) ([]model.Escalation, error) {
	return queryAll(ctx, s, scanEscalation, `SELECT record FROM escalations WHERE `+openEscalation)
}

// PruneEscalations deletes the finished escalations that were requested before a time.
func (s *Store) PruneEscalations(ctx context.Context, before time.Time) error {
	return s.execLazily(ctx, `DELETE FROM escalations WHERE created_at < $1 AND NOT `+openEscalation, before.UnixMicro())
}
