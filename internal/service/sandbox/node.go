package sandbox

import (
	"cmp"
	"context"
	"errors"

	"cubby/internal/host/capacity"
	"cubby/internal/host/runtime"
	"cubby/internal/model"
	"cubby/internal/storage/db"
	"cubby/internal/storage/volume"
	"cubby/internal/util/apierr"
	"cubby/internal/util/ids"
)

// Node is what a Manager must know of its cluster while it holds a sandbox's lock, or acts by itself.
// The cluster's router implements it, and Standalone does for a single server.
type Node interface {
	// ID is the value of model.Sandbox.Node for this host's sandboxes. It is empty on a single server.
	ID() string
	// CheckLease says why this host may not act on its sandboxes right now.
	CheckLease() error
	// IsLeader reports whether this host does the maintenance that only one should do.
	IsLeader() bool
	// IsEvicted reports whether the cluster has declared this host dead, and its running sandboxes lost.
	IsEvicted() bool

	// Claim tries to make this host the owner of a sandbox that has none.
	// It returns an apierr.NotOwnerError if another node is the better place.
	Claim(ctx context.Context, record model.Sandbox) error
	// HandOver gives up a saved sandbox if another node is the better place to run it, and then returns
	// an apierr.NotOwnerError. Refused says that this host has tried, and could not start it.
	HandOver(ctx context.Context, record model.Sandbox, refused bool) error
	// End is Manager.End for a sandbox on any host.
	End(ctx context.Context, project, id string, reason EndReason) error
	// ResumeLater sees to it that a suspended sandbox runs again. It may block until the manager closes.
	// SwappedOut says that it was suspended just now for lack of memory, and not by an earlier server.
	ResumeLater(record model.Sandbox, swappedOut bool)
}

// Standalone returns the Node of a server that is in no cluster.
func Standalone(m *Manager) Node { return standalone{m} }

type standalone struct{ *Manager }

func (standalone) ID() string                                          { return "" }
func (standalone) CheckLease() error                                   { return nil }
func (standalone) IsLeader() bool                                      { return true }
func (standalone) IsEvicted() bool                                     { return false }
func (standalone) Claim(context.Context, model.Sandbox) error          { return nil }
func (standalone) HandOver(context.Context, model.Sandbox, bool) error { return nil }

func (s standalone) ResumeLater(record model.Sandbox, swappedOut bool) {
	if !swappedOut || s.awaitMemoryFor(record) {
		s.resumeWhenThereIsRoom(record, swappedOut)
	}
}

func (m *Manager) inCluster() bool { return m.node.ID() != "" }

// getOwned returns the record of a sandbox that this host owns, claiming it if nobody does. It needs the sandbox's lock.
func (m *Manager) getOwned(ctx context.Context, project, id string) (model.Sandbox, error) {
	record, err := m.Get(ctx, project, id)
	if !m.inCluster() {
		return record, err
	}
	if apierr.Is(err, apierr.NotFound) {
		return record, cmp.Or(m.checkStartingElsewhere(ctx, project, id), err)
	}
	if err != nil {
		return record, err
	}
	return m.claim(ctx, record)
}

func (m *Manager) claim(ctx context.Context, record model.Sandbox) (_ model.Sandbox, err error) {
	if err := m.node.CheckLease(); err != nil {
		return record, err
	}
	for record.Node == "" {
		if err := m.node.Claim(ctx, record); err != nil {
			return record, err
		}
		if record, err = m.Get(ctx, record.Project, record.ID); err != nil {
			return record, err
		}
		if record.Node == m.node.ID() {
			m.setInstance(record, nil)
		}
	}
	return record, m.checkOwner(record)
}

// checkOwner returns an apierr.NotOwnerError for a sandbox of another node.
func (m *Manager) checkOwner(record model.Sandbox) error {
	if record.Node == "" || record.Node == m.node.ID() {
		return nil
	}
	return &apierr.NotOwnerError{Node: record.Node}
}

// checkStartingElsewhere is checkOwner for a sandbox that is still being created, so that a change waits for its lock there.
func (m *Manager) checkStartingElsewhere(ctx context.Context, project, id string) error {
	if !ids.Valid(id) {
		return nil
	}
	record, err := m.config.DB.Sandbox(ctx, id)
	if errors.Is(err, db.ErrNotFound) || err == nil && record.Project != project {
		return nil
	}
	return cmp.Or(err, m.checkOwner(record))
}

// handOver offers a saved sandbox to the other nodes, unless its machine is on standby here.
func (m *Manager) handOver(ctx context.Context, record model.Sandbox, refused bool) error {
	onStandby := !refused && m.config.Standby.Has(record.Spec.Snapshot.ID) && !m.config.Host.Draining()
	if record.State == model.Running || onStandby {
		return nil
	}
	err := m.node.HandOver(ctx, record, refused)
	if apierr.OwnerOf(err) != "" {
		m.forget(record.ID)
	}
	return err
}

// IsHostSpecific reports whether another node might do what this error refused.
func IsHostSpecific(err error) bool {
	switch apierr.CodeOf(err) {
	case capacity.Code, capacity.SmallDiskCode, apierr.NodeUnavailableCode, volume.InUseCode, runtime.UnavailableCode:
		return true
	}
	return apierr.Is(err, apierr.NoSpace)
}
