package volume

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	"cubby/internal/model"
	"cubby/internal/storage/artifact/remote"
	"cubby/internal/storage/db"
	"cubby/internal/util/apierr"
	"cubby/internal/util/durable"
	"cubby/internal/util/ids"
)

// In a cluster a volume is on one node's disk, and whatever uses it runs there. To migrate, it is offloaded to the
// bucket, and the next node that needs it downloads and claims it.

// InUseCode marks a volume that cannot move because its node is using it.
const InUseCode = "volume_in_use"

var errLeaving = apierr.NodeUnavailable("the volume is moving to another node; try again")

// Cluster is what lets volumes move between nodes.
type Cluster struct {
	Peers
	DB     *db.Shared
	Remote *remote.Store
	NodeID string
	// Lease is how long a node may be silent before it counts as down.
	Lease time.Duration
}

// Peers reaches the other nodes.
type Peers interface {
	// Alive returns an error if a node is known to be down.
	Alive(ctx context.Context, node string) error
	// Offload calls Manager.Offload on a node.
	Offload(ctx context.Context, node, id string) error
	// RedirectIfDraining returns an error if this node takes no more work.
	RedirectIfDraining() error
}

// JoinCluster must come before any other call.
func (m *Manager) JoinCluster(cluster Cluster) { m.cluster = &cluster }

// Offload moves a volume to the bucket, if this node has it and is not using it.
func (m *Manager) Offload(ctx context.Context, id string) error { return m.offload(ctx, id, false) }

// Owners lists the nodes that have the volumes of some mounts.
func (m *Manager) Owners(ctx context.Context, mounts []model.VolumeMount) (nodes []string, err error) {
	for _, mount := range mounts {
		record, err := m.cluster.DB.VolumeByID(ctx, mount.VolumeID)
		if err != nil && !errors.Is(err, db.ErrNotFound) {
			return nil, err
		}
		nodes = append(nodes, record.Node)
	}
	return nodes, nil
}

// Acquire is Lease for a sandbox that must run on this node. It migrates a volume that another node has but is not
// using.
func (m *Manager) Acquire(ctx context.Context, id string, access Access) (*Lease, error) {
	lease, err := m.Lease(ctx, id, access)
	if owner := apierr.OwnerOf(err); owner != "" {
		if err = m.cluster.Offload(ctx, owner, id); err == nil {
			lease, err = m.Lease(ctx, id, access)
		}
	}
	if apierr.OwnerOf(err) != "" {
		err = errInUse(id)
	}
	return lease, err
}

func errInUse(id string) error {
	return apierr.New(apierr.Unavailable, "volume %s is in use on another node, "+
		"and a sandbox's volumes must be on one; try again, or pause the sandboxes that have it", id).
		WithCode(InUseCode).WithRetryAfter(time.Second)
}

// ensureLocalLocked makes sure that this node has an unmounted volume's disk, or returns an apierr.NotOwnerError. The
// caller holds the mount's lock.
func (m *Manager) ensureLocalLocked(ctx context.Context, id string) error {
	for m.cluster != nil {
		record, err := m.cluster.DB.VolumeByID(ctx, id)
		switch {
		case errors.Is(err, db.ErrNotFound):
			return notFound(id)
		case err != nil || record.Node == m.cluster.NodeID:
			return err
		case record.Node != "":
			return m.redirectToOwner(ctx, record)
		}
		if err := m.cluster.RedirectIfDraining(); err != nil {
			return err
		}
		// The download must not be left running after the mount's lock is released.
		if err := m.downloadAndClaim(context.WithoutCancel(ctx), record); err != nil {
			m.discardUnlessInDoubt(id, err)
			if now, _ := m.cluster.DB.VolumeByID(ctx, id); now.OffloadedAs == record.OffloadedAs {
				return err
			}
		}
	}
	return nil
}

func (m *Manager) redirectToOwner(ctx context.Context, record model.Volume) error {
	if err := m.cluster.Alive(ctx, record.Node); err != nil {
		return apierr.New(apierr.Unavailable, "volume %s is on the disk of node %s, which is down; "+
			"it is back when that is", record.Name, model.NodeName(record.Node)).
			WithCode("volume_unavailable").WithRetryAfter(m.cluster.Lease)
	}
	return &apierr.NotOwnerError{Node: record.Node}
}

func (m *Manager) downloadAndClaim(ctx context.Context, offloaded model.Volume) error {
	here := m.disk(offloaded.ID)
	if err := here.Remove(); err != nil {
		return err
	}
	if err := m.cluster.Remote.Fetch(ctx, offloaded.OffloadedAs, here.Image()); err != nil {
		return err
	}
	if err := durable.MakeDirs(string(here), filepath.Base(here.Root())); err != nil {
		return err
	}
	if err := m.cluster.DB.ClaimVolume(ctx, offloaded); err != nil {
		return err
	}
	m.cluster.Remote.Release(offloaded.OffloadedAs)
	return nil
}

// offload moves a volume to the bucket, if this node has it. The local disk stays until the move is recorded. With
// insist, a volume that is in use refuses new leases, so that a later call succeeds.
func (m *Manager) offload(ctx context.Context, id string, insist bool) error {
	ctx = context.WithoutCancel(ctx)
	state, err := m.mount(id)
	if err != nil {
		return err
	}
	state.mu.Lock()
	defer state.mu.Unlock()
	record, err := m.cluster.DB.VolumeByID(ctx, id)
	switch {
	case errors.Is(err, db.ErrNotFound) || err == nil && record.Node != m.cluster.NodeID:
		return nil
	case err != nil:
		return err
	case state.leases > 0:
		state.leaving = state.leaving || insist
		return errInUse(record.Name)
	}
	name := ids.New()
	err = state.disk.ReadFrozen(func(*os.File) error { return m.cluster.Remote.Upload(ctx, name, state.disk.Image()) })
	if err == nil {
		err = m.cluster.DB.OffloadVolume(ctx, id, name)
	}
	if errors.Is(err, db.ErrEvicted) {
		// The offload may have been committed. The next mount checks the database.
		return errors.Join(err, state.unmountIfIdleLocked())
	}
	if err != nil {
		return err
	}
	m.discard(id)
	state.mounted, state.reserved, state.leaving = false, false, false
	return nil
}

// discardUnlessInDoubt removes a disk whose record could not be written. If the write may have been committed, the disk
// is left for the next start to check.
func (m *Manager) discardUnlessInDoubt(id string, err error) {
	if !errors.Is(err, db.ErrEvicted) {
		m.discard(id)
	}
}

// OffloadAll moves every volume of a draining node to the bucket.
func (m *Manager) OffloadAll(ctx context.Context) error {
	m.creating.Lock()
	all, err := m.store.VolumeIDs(ctx)
	m.creating.Unlock()
	// A volume that is being downloaded is not recorded as this node's yet.
	m.mu.Lock()
	all = slices.AppendSeq(all, maps.Keys(m.mounts))
	m.mu.Unlock()
	slices.Sort(all)
	for _, id := range slices.Compact(all) {
		if failed := m.offload(ctx, id, true); failed != nil {
			err = errors.Join(err, fmt.Errorf("moving volume %s: %w", id, failed))
		}
	}
	return err
}
