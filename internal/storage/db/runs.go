package db

import (
	"context"
	"time"

	"cubby/internal/model"
)

// A run is written in the transaction that changes its sandbox's state, so
// quotas and usage agree with the sandboxes after any crash.

// ReserveRun reserves quota for a new machine of an existing sandbox.
func (s *Store) ReserveRun(ctx context.Context, sandbox model.Sandbox) error {
	return s.writeLazily(ctx, func(tx txn) error {
		if err := deleteReservations(tx, sandbox.ID); err != nil {
			return err
		}
		return reserveRun(tx, sandbox)
	})
}

func reserveRun(tx txn, sandbox model.Sandbox) error {
	now, size := time.Now(), sandbox.Spec.Size
	// To its user a suspended sandbox has never stopped, so no quota blocks its resume.
	isStart := sandbox.State != model.Suspended
	if isStart {
		quota, err := tx.quotaOf(sandbox.Project)
		if err == nil {
			err = admitRun(quota, tx, sandbox.Project, sandbox.ID, size)
		}
		if err == nil {
			err = admitStart(quota, tx, sandbox.Project, now)
		}
		// A resume frees storage, and is how its owner gets at the files.
		if err == nil && sandbox.State == model.Starting {
			err = admitStorage(quota, tx, sandbox.Project, 0)
		}
		if err != nil {
			return err
		}
	}
	return tx.exec(`INSERT INTO runs (sandbox_id, asked_at, project, cpus, memory_mb, is_start)
		VALUES ($1, $2, $3, $4, $5, $6)`,
		sandbox.ID, now.UnixMicro(), sandbox.Project, size.CPUs, size.MemoryMB, isStart)
}

// CancelRun releases the quota reserved for a machine that did not start.
func (s *Store) CancelRun(ctx context.Context, sandboxID string) error {
	return s.writeLazily(ctx, func(tx txn) error { return deleteReservations(tx, sandboxID) })
}

// ReservedSandboxes lists this node's sandboxes whose machine is starting, or whose start was interrupted.
func (s *Store) ReservedSandboxes(ctx context.Context) ([]model.Sandbox, error) {
	return queryAll(ctx, s, s.scanSandbox,
		selectSandboxes+` WHERE id IN (SELECT sandbox_id FROM runs WHERE started_at IS NULL) AND node = $1`, s.node)
}

func deleteReservations(tx txn, sandboxID string) error {
	return tx.exec(`DELETE FROM runs WHERE sandbox_id = $1 AND started_at IS NULL`, sandboxID)
}

// startRun begins the run that is reserved, and ends the one that it replaces.
func startRun(tx txn, sandboxID string) error {
	return tx.exec(`UPDATE runs
		SET started_at = coalesce(started_at, $2), ended_at = CASE WHEN started_at IS NOT NULL THEN $2 END
		WHERE sandbox_id = $1 AND ended_at IS NULL`, sandboxID, time.Now().UnixMicro())
}

// endRun ends a run no later than the sandbox's deadline, since a sandbox found dead may have died long before.
func endRun(tx txn, sandbox model.Sandbox) error {
	if sandbox.State == model.Starting {
		return deleteReservations(tx, sandbox.ID)
	}
	return tx.exec(`UPDATE runs SET ended_at = $2 WHERE sandbox_id = $1 AND ended_at IS NULL`,
		sandbox.ID, min(time.Now().UnixMicro(), sandbox.EndAt.UnixMicro()))
}
