package db

import (
	"context"
	"errors"
	"time"

	"cubby/internal/model"
)

// A node claims only what has no owner, and releases only what it owns. So nothing is ever assigned to a node that is
// being evicted.

// ClaimSandbox makes this node the owner of a sandbox that has none.
func (s *Shared) ClaimSandbox(ctx context.Context, id string) error {
	return s.execLazily(ctx, `UPDATE sandboxes SET node = $2 WHERE id = $1 AND node = ''`, id, s.node)
}

// ReleaseSandbox gives up a sandbox that has no machine.
func (s *Shared) ReleaseSandbox(ctx context.Context, id string) error {
	return s.writeLazily(ctx, func(tx txn) error {
		if err := tx.changeRow(`UPDATE sandboxes SET node = '' WHERE id = $1 AND node = $2
			AND state IN ('paused', 'suspended')`, id, s.node); err != nil {
			return err
		}
		return deleteReservations(tx, id)
	})
}

// SuspendedSandboxes lists the sandboxes that wait for a node to resume them, and those that have slept past their time.
func (s *Shared) SuspendedSandboxes(ctx context.Context) ([]model.Sandbox, error) {
	return queryAll(ctx, s.Store, s.scanSandbox, selectSandboxes+` WHERE state = 'suspended'
		AND (expires_at IS NULL OR expires_at <= $1)`, time.Now().UnixMicro())
}

// ReachableSandboxIDs lists the sandboxes, not owned by this node, that are running or that traffic would resume.
func (s *Shared) ReachableSandboxIDs(ctx context.Context) ([]string, error) {
	return queryAll(ctx, s.Store, scanValue[string], `SELECT id FROM sandboxes WHERE (wakes OR state = 'running')
		AND node <> $1`, s.node)
}

// ProjectLeader returns the node that runs a project's tasks, builds, sessions and grants, or ErrNotFound.
func (s *Shared) ProjectLeader(ctx context.Context, project string) (string, error) {
	return queryOne(ctx, s.Store, scanValue[string], `SELECT node FROM stewards WHERE project = $1`, project)
}

// ClaimProject makes this node the leader of a project that has none, and returns the project's leader.
func (s *Shared) ClaimProject(ctx context.Context, project string) (leader string, err error) {
	err = s.writeLazily(ctx, func(tx txn) error {
		return tx.QueryRow(`INSERT INTO stewards (project, node) VALUES ($1, $2) ON CONFLICT (project) DO UPDATE
			SET project = $1 RETURNING node`,
			project, s.node).Scan(&leader)
	})
	return leader, err
}

// ReleaseProjects gives up the leadership of all of this node's projects.
func (s *Shared) ReleaseProjects(ctx context.Context) error {
	return s.execLazily(ctx, `DELETE FROM stewards WHERE node = $1`, s.node)
}

// LeaderlessProjects lists the projects that have work in progress and no leader.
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

// OffloadVolume releases a volume of this node, whose disk has been uploaded under the given name.
func (s *Shared) OffloadVolume(ctx context.Context, id, offloadedAs string) error {
	return s.changeRowLazily(ctx, `UPDATE volumes SET node = '', parked_as = $3 WHERE id = $1 AND node = $2`,
		id, s.node, offloadedAs)
}

// ClaimVolume records that this node has the disk, or returns ErrNotFound if the volume has moved meanwhile.
func (s *Shared) ClaimVolume(ctx context.Context, offloaded model.Volume) error {
	return s.changeRowLazily(ctx, `UPDATE volumes SET node = $3, parked_as = '' WHERE id = $1 AND node = ''
		AND parked_as = $2`, offloaded.ID, offloaded.OffloadedAs, s.node)
}

// errNotOwner is the last line of defence: callers check who owns a sandbox before they change it.
var errNotOwner = errors.New("another node owns the sandbox")
