package db

import (
	"context"
	"database/sql"
	"time"

	"cubby/internal/model"
	"cubby/internal/util/ids"
)

const longestAuditText = 500

func (s *Store) Audit(ctx context.Context, entry model.AuditEntry) error {
	return s.writeLazily(ctx, func(tx txn) error { return audit(tx, entry) })
}

func audit(tx txn, entry model.AuditEntry) error {
	return tx.exec(`INSERT INTO audit (project, at, id, actor, action, target, outcome, detail)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8)`,
		entry.Project, entry.At.UnixMicro(), ids.New(), entry.Actor, entry.Action, auditText(entry.Target), entry.Outcome,
		auditText(entry.Detail))
}

func auditText(text string) string { return storable(text[:min(len(text), longestAuditText)]) }

const selectAudit = `SELECT project, id, at, actor, action, target, outcome, detail FROM audit`

func scanAuditEntry(rows *sql.Rows, e *model.AuditEntry) error {
	return rows.Scan(&e.Project, &e.ID, asTime{&e.At}, &e.Actor, &e.Action, &e.Target, &e.Outcome, &e.Detail)
}

// AuditFilter filters a list. Zero fields match everything.
type AuditFilter struct {
	Project, Actor, Target string
	// Action is a whole name, or the part before its dot.
	Action string
	Since  time.Time
}

// AuditLog lists one page of a project's entries, and returns the next page's token.
func (s *Store) AuditLog(ctx context.Context, filter AuditFilter, page Page) ([]model.AuditEntry, string, error) {
	match := matching("project = ?", filter.Project)
	match.addUnlessEmpty("actor = ?", filter.Actor)
	match.addUnlessEmpty("target = ?", filter.Target)
	if filter.Action != "" {
		match.add("substr(action || '.', 1, ?) = ?", len(filter.Action)+1, filter.Action+".")
	}
	if !filter.Since.IsZero() {
		match.add("at >= ?", filter.Since.UnixMicro())
	}
	return queryPage(ctx, s, scanAuditEntry, selectAudit, match, page,
		"at", "id", func(e model.AuditEntry) (time.Time, string) { return e.At, e.ID })
}

// PruneAudit deletes the entries from before a time. Refused and failed actions cost their actor nothing, so each
// project also keeps only the latest maxFailures of those.
func (s *Store) PruneAudit(ctx context.Context, before time.Time, maxFailures int) error {
	ctx = asMaintenance(ctx)
	projects, err := queryAll(ctx, s, scanValue[string], `SELECT id FROM projects`)
	for i := 0; err == nil && i < len(projects); i++ {
		var surplus []int64
		surplus, err = queryAll(ctx, s, scanValue[int64], `SELECT at FROM audit WHERE project = $1 AND outcome <> 'done'
			ORDER BY at DESC LIMIT 1 OFFSET $2`, projects[i], maxFailures)
		if err != nil {
			break
		}
		err = s.writeLazily(ctx, func(tx txn) error {
			err := tx.exec(`DELETE FROM audit WHERE project = $1 AND at < $2`, projects[i], before.UnixMicro())
			if err == nil && len(surplus) > 0 {
				err = tx.exec(`DELETE FROM audit WHERE project = $1 AND at <= $2 AND outcome <> 'done'`,
					projects[i], surplus[0])
			}
			return err
		})
	}
	return err
}
