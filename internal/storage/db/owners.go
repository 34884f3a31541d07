package db

import (
	"context"
	"errors"

	"cubby/internal/model"
)

// A node takes only what has no owner, and gives up only what it owns. So
// nothing is ever handed to a node that is being buried.

// ClaimSandbox makes this node the owner of a sandbox that has none.
func (s *Shared) ClaimSandbox(ctx context.Context, id string) error {
	return s.exec(ctx, `UPDATE sandboxes SET node = $2 WHERE id = $1 AND node = ''`, id, s.node)
}

// ReleaseSandbox gives up a sandbox that has no machine.
func (s *Shared) ReleaseSandbox(ctx context.Context, id string) error {
	return s.writeLazily(ctx, func(tx txn) error {
		if err := changedRow(tx.Exec(`UPDATE sandboxes SET node = '' WHERE id = $1 AND node = $2 AND state IN ('paused', 'suspended')`, id, s.node)); err != nil {
			return err
		}
		return forgetReservations(tx, id)
	})
}

// SuspendedSandboxes lists those that wait for a node to carry on with them.
func (s *Shared) SuspendedSandboxes(ctx context.Context) ([]model.Sandbox, error) {
	return queryAll(ctx, s.Store, s.scanSandbox, selectSandboxes+` WHERE state = 'suspended'`)
}

// ReachableSandboxIDs lists those of other nodes, or of none, that run or that traffic brings back.
func (s *Shared) ReachableSandboxIDs(ctx context.Context) ([]string, error) {
	return queryAll(ctx, s.Store, scanValue[string], `SELECT id FROM sandboxes WHERE (wakes OR state = 'running') AND node <> $1`, s.node)
}

// ProjectLeader gives the node that runs a project's tasks, builds, sessions and grants, or ErrNotFound.
func (s *Shared) ProjectLeader(ctx context.Context, project string) (string, error) {
	return queryOne(ctx, s.Store, scanValue[string], `SELECT node FROM stewards WHERE project = $1`, project)
}

// ClaimProject makes this node the steward of a project that has none, and gives whichever is.
func (s *Shared) ClaimProject(ctx context.Context, project string) (steward string, err error) {
	err = s.writeLazily(ctx, func(tx txn) error {
		return tx.QueryRow(`INSERT INTO stewards (project, node) VALUES ($1, $2) ON CONFLICT (project) DO UPDATE SET project = $1 RETURNING node`,
			project, s.node).Scan(&steward)
	})
	return steward, err
}

// ReleaseProjects ends all of this node's stewardships.
func (s *Shared) ReleaseProjects(ctx context.Context) error {
	return s.exec(ctx, `DELETE FROM stewards WHERE node = $1`, s.node)
}

// LeaderlessProjects lists those that have work under way, and no steward.
func (s *Shared) LeaderlessProjects(ctx context.Context) ([]string, error) {
	return queryAll(ctx, s.Store, scanValue[string], `SELECT project FROM tasks WHERE ended_at IS NULL
		UNION SELECT t.project FROM build_attempts a JOIN templates t ON t.id = a.template_id WHERE a.status = 'building'
		UNION SELECT project FROM escalations WHERE status = 'approved'
		EXCEPT SELECT project FROM stewards`)
}

// VolumeByID finds a volume in any project.
func (s *Shared) VolumeByID(ctx context.Context, id string) (model.Volume, error) {
	return queryOne(ctx, s.Store, scanVolume, selectVolumes+`WHERE id = $1`, id)
}

// OffloadVolume gives up a volume of this node's, whose disk the bucket has under that name.
func (s *Shared) OffloadVolume(ctx context.Context, id, parkedAs string) error {
	return s.writeLazily(ctx, func(tx txn) error {
		return changedRow(tx.Exec(`UPDATE volumes SET node = '', parked_as = $3 WHERE id = $1 AND node = $2`, id, s.node, parkedAs))
	})
}

// ClaimVolume records that this node has the disk, or gives ErrNotFound if the volume has moved meanwhile.
func (s *Shared) ClaimVolume(ctx context.Context, parked model.Volume) error {
	return s.writeLazily(ctx, func(tx txn) error {
		return changedRow(tx.Exec(`UPDATE volumes SET node = $3, parked_as = '' WHERE id = $1 AND node = '' AND parked_as = $2`, parked.ID, parked.OffloadedAs, s.node))
	})
}

// errNotOwner is the last line of defence: callers check who owns a sandbox before they change it.
var errNotOwner = errors.New("another node owns the sandbox")
