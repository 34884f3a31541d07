package sandbox

import (
	"context"
	"errors"
	"log/slog"
	"slices"

	"golang.org/x/sync/errgroup"

	"cubby/internal/model"
	"cubby/internal/util/wait"
)

const (
	// movesAtOnce keeps each sandbox's halt short: the others run while they wait their turn.
	movesAtOnce = 4
	// resumesAtOnce is for sandboxes that go to many nodes.
	resumesAtOnce = 32
)

// Drain moves the running sandboxes and the volumes of a draining node to the
// bucket, and has other nodes carry on with them. After an error it can be called again.
func (m *Manager) Drain(ctx context.Context) error {
	if err := m.Cluster.CheckLease(); err != nil {
		return err
	}
	m.evictSpares()
	var moving errgroup.Group
	moving.SetLimit(movesAtOnce)
	var withVolumes []model.Sandbox
	all := m.allLive()
	slog.Info("moving sandboxes and volumes off this node", "sandboxes", len(all))
	for _, running := range all {
		record := running.record()
		waits := len(record.Settings.Volumes) > 0
		if waits {
			withVolumes = append(withVolumes, record)
		}
		moving.Go(func() error {
			err := m.saveToMove(ctx, record)
			if err == nil && !waits {
				m.carryOn(ctx, record)
			}
			return err
		})
	}
	err := moving.Wait()
	m.carryOnAll(ctx, withVolumes)
	if err = errors.Join(err, m.Volumes.OffloadAll(ctx)); err != nil {
		return err
	}
	m.mu.RLock()
	defer m.mu.RUnlock()
	if len(m.machines) > 0 {
		return errors.New("a start that began before the drain is still under way")
	}
	slog.Info("this node is drained")
	return nil
}

func (m *Manager) saveToMove(ctx context.Context, record model.Sandbox) error {
	end, err := m.begin(ctx, record.ID)
	if err != nil {
		return err
	}
	defer end()
	running := m.findLive(record.ID)
	if running == nil {
		return nil
	}
	if running.machine.hasStopped() {
		return m.mourn(running)
	}
	return m.pauseUnasked(ctx, running, autoSave{state: model.Suspended, kind: "suspended", story: "Saved, to move to another node"})
}

// carryOn has a suspended sandbox run again. If no node can do that now, tendSuspended tries later.
func (m *Manager) carryOn(ctx context.Context, record model.Sandbox) {
	if err := m.tell(ctx, order{Verb: toCarryOn, Project: record.Project, ID: record.ID}); err != nil {
		slog.Debug("a saved sandbox does not run yet", "sandbox", record.ID, "error", err)
	}
}

func (m *Manager) tendSuspended() {
	wait.Every(m.ctx, m.Cluster.Interval(), func() {
		if !m.Cluster.IsLeader() || m.Cluster.Draining() {
			return
		}
		// A failure is the database's, which is logged.
		suspended, _ := m.Cluster.Store.SuspendedSandboxes(m.ctx)
		// A draining node sees to its own.
		m.carryOnAll(m.ctx, slices.DeleteFunc(suspended, func(record model.Sandbox) bool { return m.Cluster.StateOf(record.Node) == model.NodeDraining }))
	})
}

func (m *Manager) carryOnAll(ctx context.Context, records []model.Sandbox) {
	var resuming errgroup.Group
	resuming.SetLimit(resumesAtOnce)
	for _, group := range tiedByVolumes(records) {
		resuming.Go(func() error {
			for _, record := range group {
				m.carryOn(ctx, record)
			}
			return nil
		})
	}
	_ = resuming.Wait()
}

// tiedByVolumes groups the sandboxes that must go to one node. Each but the first of
// a group shares a volume with an earlier one, and so follows it there.
func tiedByVolumes(records []model.Sandbox) (groups [][]model.Sandbox) {
	users, placed := map[string][]model.Sandbox{}, map[string]bool{}
	for _, record := range records {
		for _, mount := range record.Settings.Volumes {
			users[mount.VolumeID] = append(users[mount.VolumeID], record)
		}
	}
	for _, first := range records {
		var group []model.Sandbox
		for next := []model.Sandbox{first}; len(next) > 0; next = next[1:] {
			if record := next[0]; !placed[record.ID] {
				placed[record.ID], group = true, append(group, record)
				for _, mount := range record.Settings.Volumes {
					next = append(next, users[mount.VolumeID]...)
					delete(users, mount.VolumeID)
				}
			}
		}
		if group != nil {
			groups = append(groups, group)
		}
	}
	return groups
}
