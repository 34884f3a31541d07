package db

import (
	"cmp"
	"context"
	"crypto/sha256"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"cubby/internal/model"
	"cubby/internal/util/apierr"
)

// awake matches the partial index of that name, word for word.
const awake = "state IN ('running', 'suspended')"

// InsertSandbox records a sandbox that is about to be started, if its project's quota allows.
func (s *Store) InsertSandbox(ctx context.Context, sandbox model.Sandbox) error {
	return s.writeLazily(ctx, func(tx txn) error {
		// A node may get the same create twice, if the first response is lost.
		var taken bool
		if err := tx.QueryRow(`SELECT EXISTS (SELECT 1 FROM sandboxes WHERE id = $1)`, sandbox.ID).Scan(&taken); err != nil {
			return err
		}
		if taken {
			return apierr.New(apierr.Unavailable, "sandbox %s is being made already; try again", sandbox.ID)
		}
		if sandbox.State == model.Starting {
			if err := reserveRun(tx, sandbox); err != nil {
				return err
			}
		}
		err := errors.Join(s.putSandbox(tx, sandbox), countSpawn(tx, sandbox))
		for key, value := range sandbox.Settings.Metadata {
			if err == nil {
				err = tx.exec(`INSERT INTO sandbox_metadata (sandbox_id, pair) VALUES ($1, $2)`,
					sandbox.ID, pairHash(key, value))
			}
		}
		if err != nil {
			return err
		}
		return referenceVolumes(tx, sandbox)
	})
}

// UpdateSandbox replaces a sandbox's record and appends events to its log. A record that references a snapshot is on
// disk when this returns.
func (s *Store) UpdateSandbox(ctx context.Context, sandbox model.Sandbox, events ...model.Event) error {
	return s.transact(ctx, sandbox.Spec.Snapshot.ID != "", func(tx txn) error {
		if sandbox.State != model.Running {
			if err := endRun(tx, sandbox); err != nil {
				return err
			}
		}
		return errors.Join(s.putSandbox(tx, sandbox), insertEvents(tx, sandbox, events))
	})
}

// StartSandbox is UpdateSandbox for a sandbox that has a new machine and a reserved run. A record that drops its
// snapshot must be on disk before the snapshot is removed.
func (s *Store) StartSandbox(ctx context.Context, sandbox model.Sandbox, leavesSnapshot bool, event model.Event) error {
	return s.transact(ctx, leavesSnapshot, func(tx txn) error {
		return errors.Join(startRun(tx, sandbox.ID), s.putSandbox(tx, sandbox), insertEvents(tx, sandbox, []model.Event{event}))
	})
}

// DeleteSandbox removes a sandbox's record and keeps its events.
func (s *Store) DeleteSandbox(ctx context.Context, sandbox model.Sandbox, events ...model.Event) error {
	return s.transact(ctx, sandbox.Spec.Snapshot.ID != "", func(tx txn) error {
		sandbox.Node = s.node
		return deleteSandbox(tx, sandbox, events)
	})
}

func deleteSandbox(tx txn, sandbox model.Sandbox, events []model.Event) error {
	err := tx.exec(`DELETE FROM sandboxes WHERE id = $1 AND node = $2`, sandbox.ID, sandbox.Node)
	return errors.Join(err, endRun(tx, sandbox), insertEvents(tx, sandbox, events))
}

func (s *Store) putSandbox(tx txn, sandbox model.Sandbox) error {
	sandbox.Node = ""
	record, err := s.encryptJSON(sandboxRecord, sandbox, sandbox.ID)
	if err != nil {
		return err
	}
	// For a sandbox that is asleep, this is when it needs attention. Other suspended ones always do, and have none.
	var expiresAt *int64
	if at := sandbox.ExpiresAt(); at != nil {
		expiresAt = new(at.UnixMicro())
	} else if sandbox.Asleep {
		expiresAt = new(sandbox.DueAt().UnixMicro())
	}
	spec := sandbox.Spec
	// The server chose to suspend a sandbox, so that snapshot does not count against the project.
	var pausedBytes int64
	if sandbox.State == model.Paused {
		pausedBytes = spec.Snapshot.Bytes
	}
	err = tx.changeRow(`INSERT INTO sandboxes
		(id, project, state, template_id, alias, build_id, started_at, expires_at, wakes, image, snapshot_id,
			binary_digest, record, creator, stored_bytes, node)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16)
		ON CONFLICT (id) DO UPDATE SET state = excluded.state, expires_at = excluded.expires_at, wakes = excluded.wakes,
			image = excluded.image, snapshot_id = excluded.snapshot_id, binary_digest = excluded.binary_digest,
			record = excluded.record, stored_bytes = excluded.stored_bytes
		WHERE sandboxes.node = excluded.node`,
		sandbox.ID, sandbox.Project, string(sandbox.State), sandbox.TemplateID, sandbox.Alias, sandbox.BuildID,
		sandbox.StartedAt.UnixMicro(), expiresAt, sandbox.Wakes(), spec.Image, spec.Snapshot.ID,
		cmp.Or(sandbox.MachineBinary, spec.Snapshot.Binary), record, sandbox.Settings.Trust.Creator, pausedBytes, s.node)
	return notFoundAs(err, errNotOwner)
}

func pairHash(key, value string) string {
	return fmt.Sprintf("%.16x", sha256.Sum256(fmt.Appendf(nil, "%d:%s%s", len(key), key, value)))
}

const selectSandboxes = `SELECT id, record, node, project, state, creator, started_at, snapshot_id FROM sandboxes`

func (s *Store) scanSandbox(rows *sql.Rows, sandbox *model.Sandbox) error {
	var plain model.Sandbox
	var record string
	err := rows.Scan(&plain.ID, &record, &plain.Node, &plain.Project, &plain.State, &plain.Settings.Trust.Creator,
		asTime{&plain.StartedAt}, &plain.Spec.Snapshot.ID)
	if err != nil {
		return err
	}
	sandbox.ID, sandbox.Node = plain.ID, plain.Node
	if err = s.decryptJSON(sandboxRecord, record, sandbox, plain.ID); err != nil {
		// The deadline is lost, and must not cut its usage short.
		plain.EndAt = time.Now()
		*sandbox = plain
	}
	return err
}

// Sandbox finds a sandbox in any project.
func (s *Store) Sandbox(ctx context.Context, id string) (model.Sandbox, error) {
	return queryOne(ctx, s, s.scanSandbox, selectSandboxes+` WHERE id = $1`, id)
}

// UnpausedSandboxes lists this node's sandboxes that are not paused, which a starting server must reconcile.
func (s *Store) UnpausedSandboxes(ctx context.Context) ([]model.Sandbox, error) {
	return queryAll(ctx, s, s.scanSandbox, selectSandboxes+` WHERE node = $1 AND state <> 'paused'`, s.node)
}

// WakingSandboxIDs lists this node's sandboxes that traffic would resume.
func (s *Store) WakingSandboxIDs(ctx context.Context) ([]string, error) {
	return queryAll(ctx, s, scanValue[string], `SELECT id FROM sandboxes WHERE node = $1 AND wakes`, s.node)
}

// ExpiredSandboxIDs lists the paused sandboxes whose retention has expired.
func (s *Store) ExpiredSandboxIDs(ctx context.Context, now time.Time) ([]string, error) {
	return queryAll(ctx, s, scanValue[string],
		`SELECT id FROM sandboxes WHERE expires_at <= $1 AND state = 'paused'`, now.UnixMicro())
}

// SandboxFilter filters a list. Zero fields match everything.
type SandboxFilter struct {
	Project, Creator string
	// State is Running, which includes Suspended, or Paused.
	State        model.State
	Template     string
	Metadata     map[string]string
	StartedAfter time.Time
}

var stateClauses = map[model.State]string{"": "state <> 'starting'", model.Running: awake, model.Paused: "state = 'paused'"}

// Sandboxes lists one page of a project's sandboxes, and returns the next page's token.
func (s *Store) Sandboxes(ctx context.Context, filter SandboxFilter, page Page) ([]model.Sandbox, string, error) {
	match := matching("project = ?", filter.Project)
	match.add(stateClauses[filter.State])
	match.addUnlessEmpty("creator = ?", filter.Creator)
	match.addUnlessEmpty("(template_id = ? OR alias = ?)", filter.Template)
	if !filter.StartedAfter.IsZero() {
		match.add("started_at >= ?", filter.StartedAfter.UnixMicro())
	}
	for key, value := range filter.Metadata {
		match.add("id IN (SELECT sandbox_id FROM sandbox_metadata WHERE pair = ?)", pairHash(key, value))
	}
	return queryPage(ctx, s, s.scanSandbox, selectSandboxes, match, page,
		"started_at", "id", func(box model.Sandbox) (time.Time, string) { return box.StartedAt, box.ID })
}

// CountRunning counts a project's running sandboxes. A creator, if given, narrows it.
func (s *Store) CountRunning(ctx context.Context, project, creator string) (int, error) {
	return queryOne(ctx, s, scanValue[int], `SELECT count(*) FROM sandboxes
		WHERE project = $1 AND ($2 = '' OR creator = $2) AND `+awake, project, creator)
}

// Referenced returns the ids and digests of every image, snapshot and binary that a record names.
func (s *Store) Referenced(ctx context.Context) (map[string]bool, error) {
	needs, err := queryAll(ctx, s, func(rows *sql.Rows, need *FileNeed) error {
		return rows.Scan(&need.Image, &need.Snapshot, &need.Binary)
	}, `SELECT image, snapshot_id, binary_digest FROM sandboxes UNION ALL SELECT image, snapshot_id, binary_digest FROM builds`)
	referenced := map[string]bool{}
	for _, need := range needs {
		referenced[need.Image], referenced[need.Snapshot], referenced[need.Binary] = true, true, true
	}
	return referenced, err
}

// OrphanedSandboxes lists, for all projects, the sandboxes whose creator is a sandbox that has ended.
func (s *Store) OrphanedSandboxes(ctx context.Context) ([]model.Sandbox, error) {
	return queryAll(ctx, s, s.scanSandbox, selectSandboxes+` AS made
		WHERE creator LIKE 'sandbox:%' AND NOT EXISTS (SELECT 1 FROM sandboxes WHERE id = substr(made.creator, 9))`)
}
