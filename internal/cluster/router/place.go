package router

import (
	"cmp"
	"context"
	"slices"

	"cubby/internal/cluster"
	"cubby/internal/model"
	"cubby/internal/proto/nodepb"
	"cubby/internal/service/sandbox"
)

// maxPlacements bounds the nodes that one create is offered to.
const maxPlacements = 8

func (r *Router) Create(ctx context.Context, request sandbox.CreateRequest) (model.Sandbox, error) {
	return r.stack.Manager.CreateWith(ctx, request, r.place)
}

// place offers a create to the best nodes in turn. An id can be recorded only once, so asking a second node is safe.
func (r *Router) place(ctx context.Context, create *sandbox.PendingCreate) (created model.Sandbox, firstErr error) {
	volumeOwners, err := r.stack.Volumes.Owners(ctx, create.Record.Settings.Volumes)
	if err != nil {
		return created, err
	}
	for tried := []string{}; len(tried) < maxPlacements; {
		node := r.choose(create, volumeOwners, tried)
		if node == "" {
			break
		}
		tried = append(tried, node)
		if created, err = r.createOn(ctx, node, create); !sandbox.IsHostSpecific(err) {
			return created, err
		}
		firstErr = cmp.Or(firstErr, err)
	}
	return created, firstErr
}

func (r *Router) createOn(ctx context.Context, node string, create *sandbox.PendingCreate) (model.Sandbox, error) {
	if node == r.node.ID {
		defer func() {
			r.placeMu.Lock()
			defer r.placeMu.Unlock()
			delete(r.pendingCreates, create)
		}()
		return r.stack.Manager.CreateHere(ctx, create)
	}
	request := &nodepb.CreateRequest{Sandbox: cluster.EncodeRecord(create.Record), Pooled: create.Pooled}
	response, err := r.remote.Create(cluster.To(ctx, node), request)
	if err != nil {
		return model.Sandbox{}, err
	}
	return cluster.DecodeRecord[model.Sandbox](response)
}

// choose returns the best node that has not been tried, or "" if none is left. It counts the
// sandbox against that node before the next create is placed, so that a burst spreads.
func (r *Router) choose(create *sandbox.PendingCreate, volumeOwners, tried []string) string {
	self := r.self()
	r.placeMu.Lock()
	defer r.placeMu.Unlock()
	for other := range r.pendingCreates {
		r.addLoad(&self.NodeStatus, other.Record.Source, preferenceOf(other))
	}
	nodes := rank(self, r.node.Others(), create.Record.Source, volumeOwners, preferenceOf(create))
	if len(nodes) == 0 { // This node's refusal then says why.
		nodes = []string{self.ID}
	}
	nodes = slices.DeleteFunc(nodes, func(node string) bool { return slices.Contains(tried, node) })
	switch {
	case len(nodes) == 0:
		return ""
	case nodes[0] == self.ID:
		r.pendingCreates[create] = true
	default:
		r.expectOn(nodes[0], create.Record.Source, preferenceOf(create))
	}
	return nodes[0]
}

func preferenceOf(create *sandbox.PendingCreate) preference {
	if create.Pooled {
		return preferPool
	}
	return preferIdle
}

func (r *Router) self() model.Node { return model.Node{ID: r.node.ID, NodeStatus: r.node.Status()} }

// expectOn counts a sandbox against another node, ahead of that node's next report.
func (r *Router) expectOn(node string, source model.Source, prefers preference) {
	r.node.UpdatePeer(node, func(status *model.NodeStatus) { r.addLoad(status, source, prefers) })
}

func (r *Router) addLoad(status *model.NodeStatus, source model.Source, prefers preference) {
	if ready := readyPool(status.Pools, source); ready != nil && prefers == preferPool {
		ready.Ready--
	}
	status.Load += float64(r.stack.Host.MemoryShare(source.Spec)>>20) / float64(max(status.MemoryMB, 1))
}

// Describe fills in the figures that other nodes place sandboxes by.
func (r *Router) Describe(status *model.NodeStatus) {
	status.Running, status.Pools = r.stack.Manager.CountRunning(), r.stack.Pools.Counts()
	status.Runtimes = r.stack.Runtimes.Usable(r.stack.Work.Context())
	if room, err := r.stack.Capacity.Room(); err == nil {
		status.MemoryMB, status.RoomMB = int(room.Total.Memory>>20), int(room.Largest>>20)
		status.Load = float64(room.Committed.Memory) / float64(room.Total.Memory)
	}
}
