package cluster

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"cubby/internal/model"
	"cubby/internal/storage/db"
	"cubby/internal/util/apierr"
)

// peers is the cluster as this node last saw it.
type peers struct {
	mu sync.Mutex
	// alive holds, by id, the nodes whose leases had not expired, including this node.
	alive map[string]*peer
	// leader is the live node that runs the cluster's maintenance jobs.
	leader string
}

type peer struct {
	model.Node
	// present ends when the node is no longer alive, which cancels every request to it.
	present context.Context
	depart  context.CancelCauseFunc
}

func errUnreachable(id string) error {
	return apierr.NodeUnavailable("node %s does not answer; try again", model.NodeName(id))
}

func (p *peers) upsertLocked(node model.Node) *peer {
	known := p.alive[node.ID]
	if known == nil {
		known = new(peer)
		known.present, known.depart = context.WithCancelCause(context.Background())
		if p.alive == nil {
			p.alive = map[string]*peer{}
		}
		p.alive[node.ID] = known
	}
	known.Node = node
	return known
}

func (p *peers) replace(all []model.Node) {
	p.mu.Lock()
	defer p.mu.Unlock()
	seen, staying := map[string]bool{}, false
	p.leader = ""
	for _, node := range all {
		if node.LeaseLeft <= 0 {
			continue
		}
		p.upsertLocked(node)
		seen[node.ID] = true
		if stays := node.State != model.NodeDraining; p.leader == "" || stays && !staying {
			p.leader, staying = node.ID, stays
		}
	}
	for id, known := range p.alive {
		if !seen[id] {
			known.depart(errUnreachable(id))
			delete(p.alive, id)
		}
	}
}

// refreshPeers also evicts dead nodes.
func (n *Node) refreshPeers(ctx context.Context) error {
	all, err := n.Store.Nodes(ctx)
	if err != nil {
		return err
	}
	n.peers.replace(all)
	// After a database outage every lease has expired. Each node gets one lease period to renew.
	if !n.IsLeader() || !n.isSteady() {
		return nil
	}
	// The margin allows for the node to halt its sandboxes, and for clock drift.
	margin := n.Lease / 3
	for _, node := range all {
		if node.LeaseLeft >= -margin {
			continue
		}
		if failed := n.Store.EvictNode(ctx, node.ID, margin); failed == nil {
			slog.Warn("a node is dead; the sandboxes that ran on it are lost", "node", model.NodeName(node.ID))
		} else if !errors.Is(failed, db.ErrNotFound) {
			err = errors.Join(err, failed)
		}
	}
	return err
}

func (n *Node) isSteady() bool {
	now := n.lease.current.Load()
	return time.Since(now.steadySince) > n.Lease && time.Until(now.until) > n.Lease/2
}

// IsLeader reports whether this node runs the leader-only jobs, such as pruning old records. Two nodes may briefly both
// be leader. A single server is its own leader.
func (n *Node) IsLeader() bool {
	if n == nil {
		return true
	}
	n.peers.mu.Lock()
	defer n.peers.mu.Unlock()
	return n.peers.leader == n.ID && n.CheckLease() == nil
}

// Others lists, in random order, the other nodes that were alive a moment ago.
func (n *Node) Others() []model.Node {
	n.peers.mu.Lock()
	defer n.peers.mu.Unlock()
	others := make([]model.Node, 0, len(n.peers.alive))
	for id, known := range n.peers.alive {
		if id != n.ID {
			others = append(others, known.Node)
		}
	}
	rand.Shuffle(len(others), func(i, j int) { others[i], others[j] = others[j], others[i] })
	return others
}

// UpdatePeer changes the cached status of a node, until the next refresh replaces it.
func (n *Node) UpdatePeer(id string, change func(*model.NodeStatus)) {
	n.peers.mu.Lock()
	defer n.peers.mu.Unlock()
	if known := n.peers.alive[id]; known != nil {
		known.Pools = slices.Clone(known.Pools)
		change(&known.NodeStatus)
	}
}

// RedirectIfDraining returns, for a node that is draining, an apierr.NotOwnerError or ErrDraining. It is nil for a single server.
func (n *Node) RedirectIfDraining() error {
	if !n.Draining() {
		return nil
	}
	if other := n.anyReady(); other != "" {
		return &apierr.NotOwnerError{Node: other}
	}
	return ErrDraining
}

func (n *Node) anyReady() string {
	for _, other := range n.Others() {
		if other.State == model.NodeReady {
			return other.ID
		}
	}
	return ""
}

// findPeer asks the database about a node that is not known to be alive, since it may just have joined.
func (n *Node) findPeer(ctx context.Context, id string) (peer, error) {
	n.peers.mu.Lock()
	if known := n.peers.alive[id]; known != nil {
		defer n.peers.mu.Unlock()
		return *known, nil
	}
	n.peers.mu.Unlock()
	node, err := n.Store.Node(ctx, id)
	if errors.Is(err, db.ErrNotFound) || err == nil && node.LeaseLeft <= 0 {
		err = errUnreachable(id)
	}
	if err != nil {
		return peer{}, err
	}
	n.peers.mu.Lock()
	defer n.peers.mu.Unlock()
	return *n.peers.upsertLocked(node), nil
}

// StateOf returns a node's state at the last refresh, or "" if the node was not alive.
func (n *Node) StateOf(id string) model.NodeState {
	n.peers.mu.Lock()
	defer n.peers.mu.Unlock()
	if known := n.peers.alive[id]; known != nil {
		return known.State
	}
	return ""
}

// Alive returns an error if a node is known to be down.
func (n *Node) Alive(ctx context.Context, id string) error {
	_, err := n.findPeer(ctx, id)
	return err
}
