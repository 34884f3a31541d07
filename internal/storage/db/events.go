package db

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"strings"
	"time"

	"cubby/internal/model"
)

// MaxEvents is how many of a sandbox's latest events are kept.
const MaxEvents = 1000

func (s *Store) AddEvents(ctx context.Context, sandbox model.Sandbox, events ...model.Event) error {
	return s.writeLazily(ctx, func(tx txn) error { return insertEvents(tx, sandbox, events) })
}

// auditedEvents maps each kind of event that no caller requested to its outcome in the audit log.
var auditedEvents = map[string]string{"memory_kill": model.AuditFailed, "lost": model.AuditFailed, "expired": model.AuditDone}

func insertEvents(tx txn, sandbox model.Sandbox, events []model.Event) error {
	for _, event := range events {
		err := tx.exec(`INSERT INTO sandbox_events (project, sandbox_id, at, level, kind, message, creator)
			VALUES ($1, $2, $3, $4, $5, $6, $7)`,
			sandbox.Project, sandbox.ID, event.At.UnixMicro(), event.Level, event.Kind, storable(event.Message),
			sandbox.Settings.Trust.Creator)
		if outcome := auditedEvents[event.Kind]; err == nil && outcome != "" {
			err = audit(tx, model.AuditEntry{
				Project: sandbox.Project, At: event.At, Actor: model.ByServer,
				Action: "sandbox." + strings.ReplaceAll(event.Kind, "_", "-"),
				Target: sandbox.ID, Outcome: outcome, Detail: event.Message,
			})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Events lists a sandbox's log from a time on, oldest first.
func (s *Store) Events(ctx context.Context, project, sandboxID string, from time.Time, limit int) ([]model.Event, error) {
	return queryAll(ctx, s, func(rows *sql.Rows, event *model.Event) error {
		return rows.Scan(asTime{&event.At}, &event.Level, &event.Kind, &event.Message)
	}, `SELECT at, level, kind, message FROM sandbox_events WHERE sandbox_id = $1 AND project = $2 AND at >= $3
		ORDER BY at LIMIT $4`,
		sandboxID, project, from.UnixMicro(), limit)
}

// Prune deletes idempotency keys and the logs of ended sandboxes from before a time, and trims
// every log to MaxEvents. It searches as a reader, and holds the writer for a few logs at a time.
func (s *Store) Prune(ctx context.Context, before time.Time) error {
	ctx, limit := asMaintenance(ctx), before.UnixMicro()
	return errors.Join(
		s.execLazily(ctx, `DELETE FROM idempotency_keys WHERE created_at < $1`, limit),
		s.pruneEach(ctx, limit,
			`SELECT sandbox_id FROM sandbox_events GROUP BY sandbox_id HAVING max(at) < $1 EXCEPT SELECT id FROM sandboxes`,
			`DELETE FROM sandbox_events WHERE sandbox_id = $2 AND at < $1`),
		s.pruneEach(ctx, MaxEvents,
			`SELECT sandbox_id FROM sandbox_events GROUP BY sandbox_id HAVING count(*) > $1`,
			`DELETE FROM sandbox_events WHERE sandbox_id = $2
				AND at <= (SELECT at FROM sandbox_events WHERE sandbox_id = $2 ORDER BY at DESC LIMIT 1 OFFSET $1)`),
		s.pruneEach(ctx, limit,
			`SELECT sandbox_id FROM network_decisions WHERE last_at < $1 EXCEPT SELECT sandbox_id FROM sandbox_events`,
			`DELETE FROM network_decisions WHERE sandbox_id = $2 AND last_at < $1`))
}

// pruneEach runs remove for each sandbox that find returns. In both, $1 is the limit; $2 is the sandbox.
func (s *Store) pruneEach(ctx context.Context, limit int64, find, remove string) error {
	const logsAtOnce = 20
	found, err := queryAll(ctx, s, scanValue[string], find, limit)
	if err != nil {
		return err
	}
	for batch := range slices.Chunk(found, logsAtOnce) {
		err := s.writeLazily(ctx, func(tx txn) error {
			for _, id := range batch {
				if err := tx.exec(remove, limit, id); err != nil {
					return err
				}
			}
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// CreatorInLog returns a sandbox's creator, for as long as its log is kept.
func (s *Store) CreatorInLog(ctx context.Context, project, sandboxID string) (string, error) {
	return queryOne(ctx, s, scanValue[string], `SELECT creator FROM sandbox_events WHERE sandbox_id = $1 AND project = $2
		ORDER BY at LIMIT 1`, sandboxID, project)
}
