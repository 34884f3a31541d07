package sandbox

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"cubby/internal/cluster"
	"cubby/internal/model"
	"cubby/internal/storage/db"
	"cubby/internal/util/apierr"
	"cubby/internal/util/ids"
)

// In a cluster, only a sandbox's owner changes it. That is the node that runs it,
// or that paused it and so has its snapshot at hand.

// maxHandOvers keeps full nodes from passing a sandbox round for ever.
const maxHandOvers = 3

// own makes this node the owner of a sandbox that has none, or gives a cluster.Elsewhere. It needs the sandbox's lock.
func (m *Manager) own(ctx context.Context, record model.Sandbox) (_ model.Sandbox, err error) {
	if m.Cluster == nil {
		return record, nil
	}
	if err := m.Cluster.CheckLease(); err != nil {
		return record, err
	}
	for record.Node == "" {
		if cluster.Hops(ctx) < maxHandOvers {
			nodes, err := m.candidates(ctx, record)
			if err != nil {
				return record, err
			}
			if len(nodes) > 0 && nodes[0] != m.Cluster.ID {
				return record, &apierr.NotOwnerError{Node: nodes[0]}
			}
		}
		if err := m.Cluster.Store.ClaimSandbox(ctx, record.ID); err != nil {
			return record, err
		}
		if record, err = m.Get(ctx, record.Project, record.ID); err != nil {
			return record, err
		}
		if record.Node == m.Cluster.ID {
			m.replaceLive(record, nil)
		}
	}
	return record, m.checkOwner(record)
}

// checkOwner gives a cluster.Elsewhere for a sandbox of another node.
func (m *Manager) checkOwner(record model.Sandbox) error {
	if record.Node == "" || record.Node == m.Cluster.ID {
		return nil
	}
	return &apierr.NotOwnerError{Node: record.Node}
}

// findStarting gives a cluster.Elsewhere for a sandbox that another node is making, so that a change waits for its lock there.
func (m *Manager) findStarting(ctx context.Context, project, id string) error {
	if m.Cluster == nil || !ids.Valid(id) {
		return nil
	}
	record, err := m.Store.Sandbox(ctx, id)
	if errors.Is(err, db.ErrNotFound) || err == nil && record.Project != project {
		return nil
	}
	return cmp.Or(err, m.checkOwner(record))
}

// Locate gives a cluster.Elsewhere for a sandbox that runs on another node.
func (m *Manager) Locate(ctx context.Context, project, id string) error {
	record, err := m.Get(ctx, project, id)
	if err != nil || record.State != model.Running {
		return err
	}
	return m.checkOwner(record)
}

// handOver gives up a saved sandbox if another node is the better place to run
// it, and then gives a cluster.Elsewhere. Refused says that this one has tried.
func (m *Manager) handOver(ctx context.Context, record model.Sandbox, refused bool) error {
	if m.Cluster == nil || record.State == model.Running || cluster.Hops(ctx) >= maxHandOvers {
		return nil
	}
	if !refused && m.lingerers.has(record.Spec.Snapshot.ID) && !m.Cluster.Draining() {
		return nil
	}
	nodes, err := m.candidates(ctx, record)
	nodes = slices.DeleteFunc(nodes, func(node string) bool { return refused && node == m.Cluster.ID })
	if err != nil || len(nodes) == 0 || nodes[0] == m.Cluster.ID {
		return err
	}
	if err := m.Cluster.Store.ReleaseSandbox(ctx, record.ID); err != nil {
		return err
	}
	m.replaceLive(model.Sandbox{ID: record.ID}, nil)
	m.expect(nodes[0], record, staying)
	return &apierr.NotOwnerError{Node: nodes[0]}
}
