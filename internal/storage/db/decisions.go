package db

import (
	"cmp"
	"context"
	"database/sql"

	"cubby/internal/model"
)

// MaxDecisions is how many of a sandbox's latest denials are kept, and how many of its allowed decisions.
const MaxDecisions = 1000

// AddDecisions stores decisions of one sandbox, which must be all allowed or all denied.
func (s *Store) AddDecisions(ctx context.Context, decisions []model.Decision) error {
	return s.writeLazily(ctx, func(tx txn) error {
		for _, d := range decisions {
			var total int64
			err := tx.QueryRow(`INSERT INTO network_decisions
				(sandbox_id, allowed, protocol, host, address, reason, project, count, first_at, last_at)
				VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)
				ON CONFLICT (sandbox_id, allowed, protocol, host, address, reason)
				DO UPDATE SET count = network_decisions.count + excluded.count, last_at = excluded.last_at RETURNING count`,
				d.SandboxID, d.Allowed, d.Protocol, storable(d.Host), d.Address, storable(d.Reason), d.Project, d.Count,
				d.FirstAt.UnixMicro(), d.LastAt.UnixMicro()).Scan(&total)
			if isFirst := total == d.Count; err == nil && isFirst && !d.Allowed && d.SandboxID != "" {
				err = audit(tx, model.AuditEntry{
					Project: d.Project, At: d.FirstAt, Actor: "sandbox:" + d.SandboxID, Action: "egress." + d.Protocol,
					Target: cmp.Or(d.Host, d.Address), Outcome: model.AuditRefused, Detail: d.Reason,
				})
			}
			if err != nil {
				return err
			}
		}
		return tx.exec(`DELETE FROM network_decisions WHERE sandbox_id = $1 AND allowed = $2 AND last_at <= (
			SELECT last_at FROM network_decisions WHERE sandbox_id = $1 AND allowed = $2 ORDER BY last_at DESC
			LIMIT 1 OFFSET $3)`,
			decisions[0].SandboxID, decisions[0].Allowed, MaxDecisions)
	})
}

// Decisions lists a sandbox's network decisions, latest last.
func (s *Store) Decisions(ctx context.Context, project, sandboxID string) ([]model.Decision, error) {
	return queryAll(ctx, s, func(rows *sql.Rows, d *model.Decision) error {
		d.Project, d.SandboxID = project, sandboxID
		return rows.Scan(&d.Allowed, &d.Protocol, &d.Host, &d.Address, &d.Reason, &d.Count, asTime{&d.FirstAt}, asTime{&d.LastAt})
	}, `SELECT allowed, protocol, host, address, reason, count, first_at, last_at FROM network_decisions
		WHERE sandbox_id = $1 AND project = $2 ORDER BY last_at`, sandboxID, project)
}
