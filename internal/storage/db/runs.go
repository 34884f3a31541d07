package db

import (
	"context"
	"time"

	"cubby/internal/model"
)

// A run is written in the transaction that changes its sandbox's state, so
// quotas and usage agree with the sandboxes after any crash.

// ReserveRun takes from the quota what a sandbox that is on record needs to get a new machine.
func (s *Store) ReserveRun(ctx context.Context, sandbox model.Sandbox) error {
	return s.writeLazily(ctx, func(tx txn) error {
		if err := forgetReservations(tx, sandbox.ID); err != nil {
			return err
		}
		return reserveRun(tx, sandbox)
	})
}

func reserveRun(tx txn, sandbox model.Sandbox) error {
	now, size := time.Now(), sandbox.Spec.Size
	// To its owner a suspended sandbox has never stopped, so no quota keeps it from carrying on.
	isStart := sandbox.State != model.Suspended
	if isStart {
		quota, err := tx.quotaOf(sandbox.Project)
		if err == nil {
			err = admitRun(quota, tx.session, sandbox.Project, sandbox.ID, size)
		}
		if err == nil {
			err = admitStart(quota, tx.session, sandbox.Project, now)
		}
		// A resume frees storage, and is how its owner gets at the files.
		if err == nil && sandbox.State == model.Starting {
			err = admitStorage(quota, tx.session, sandbox.Project, 0)
		}
		if err != nil {
			return err
		}
	}
	_, err := tx.Exec(`INSERT INTO runs (sandbox_id, asked_at, project, cpus, memory_mb, is_start) VALUES ($1, $2, $3, $4, $5, $6)`,
		sandbox.ID, now.UnixMicro(), sandbox.Project, size.CPUs, size.MemoryMB, isStart)
	return err
}

// CancelRun gives back what was reserved for a machine that did not start.
func (s *Store) CancelRun(ctx context.Context, sandboxID string) error {
	return s.writeLazily(ctx, func(tx txn) error { return forgetReservations(tx, sandboxID) })
}

// ReservedSandboxes lists those of this node for which a machine is being started, or was when a failure cut that short.
func (s *Store) ReservedSandboxes(ctx context.Context) ([]model.Sandbox, error) {
	return queryAll(ctx, s, s.scanSandbox, selectSandboxes+` WHERE id IN (SELECT sandbox_id FROM runs WHERE started_at IS NULL) AND node = $1`, s.node)
}

func forgetReservations(tx txn, sandboxID string) error {
	_, err := tx.Exec(`DELETE FROM runs WHERE sandbox_id = $1 AND started_at IS NULL`, sandboxID)
	return err
}

// startRun begins the run that is reserved, and ends the one that it replaces.
func startRun(tx txn, sandboxID string) error {
	_, err := tx.Exec(`UPDATE runs SET started_at = coalesce(started_at, $2), ended_at = CASE WHEN started_at IS NOT NULL THEN $2 END
		WHERE sandbox_id = $1 AND ended_at IS NULL`, sandboxID, time.Now().UnixMicro())
	return err
}

// endRun stops at the sandbox's deadline, since one that is found dead may have been so for long.
func endRun(tx txn, sandbox model.Sandbox) error {
	if sandbox.State == model.Starting {
		return forgetReservations(tx, sandbox.ID)
	}
	_, err := tx.Exec(`UPDATE runs SET ended_at = $2 WHERE sandbox_id = $1 AND ended_at IS NULL`,
		sandbox.ID, min(time.Now().UnixMicro(), sandbox.EndAt.UnixMicro()))
	return err
}
