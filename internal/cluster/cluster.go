// Package cluster makes a server one node among others. The database alone decides
// who is a member and who owns what; nodes talk to each other only to forward requests.
//
// A node owns sandboxes, volumes and projects for as long as it has a row in the database. It acts on them only while
// its lease is valid, and the row is deleted only well after the lease has expired. So by the time that another node
// takes over, the first has stopped.
package cluster

import (
	"context"
	"log/slog"
	"net/http"
	"sync/atomic"
	"time"

	"cubby/internal/model"
	"cubby/internal/proto/nodepb/nodepbconnect"
	"cubby/internal/storage/db"
	"cubby/internal/util/apierr"
	"cubby/internal/util/version"
	"cubby/internal/util/wait"
	"cubby/internal/util/workgroup"
)

type Config struct {
	Store *db.Shared
	// ID is as in model.Node. Address is where the other nodes reach Listen.
	ID, Address string
	Lease       time.Duration
	Platform    model.Platform
	// ServerKey is the same on all nodes, and authenticates them to each other.
	ServerKey string
}

// Node is this server's membership of a cluster. On a single server it is nil, and only the methods that document this
// case may be called.
type Node struct {
	Config
	work *workgroup.Group

	lease     lease
	peers     peers
	transport transport
	leaders   leaders
	mux       *http.ServeMux

	describe atomic.Pointer[func(*model.NodeStatus)]
	// drainingSince is nil unless the node drains.
	drainingSince atomic.Pointer[time.Time]
}

// Join enters the cluster, and renews the lease from then on. The node takes no work until Report is called.
func Join(ctx context.Context, config Config) (n *Node, err error) {
	n = &Node{Config: config, mux: http.NewServeMux()}
	if n.transport, err = newTransport(config.ServerKey); err != nil {
		return nil, err
	}
	// db.Connect has checked too, but another node may have joined since.
	if err := n.Store.CheckProtocol(ctx); err != nil {
		return nil, err
	}
	asked := time.Now()
	if err := n.Store.Join(ctx, n.Address, n.Lease, n.Status()); err != nil {
		return nil, err
	}
	n.work = workgroup.New(ctx)
	n.lease.member, n.lease.evict = context.WithCancel(context.Background()) //nolint:fatcontext // A node joins once.
	n.leaders.steppedDown = make(chan struct{})
	n.lease.extend(asked, n.Lease)
	n.leaders.client = NewClient(n, nodepbconnect.NewLeadersClient)
	Register[nodepbconnect.LeadersHandler](n, nodepbconnect.NewLeadersHandler, leadersHandler{n})
	// Each loop has its own goroutine, since one may block until another has made progress.
	for _, work := range []func(context.Context) error{n.renew, n.refreshPeers, n.electLeaders} {
		n.work.Go(func() { n.repeat(work) })
	}
	return n, nil
}

// repeat does work at every interval, until the node closes.
func (n *Node) repeat(work func(context.Context) error) {
	ctx := n.work.Context()
	wait.NowAndEvery(ctx, n.Interval(), func() {
		if err := work(ctx); err != nil && ctx.Err() == nil {
			slog.Debug("cannot look after the cluster; will try again", "error", err)
		}
	})
}

// Close stops renewing the lease. Unless the node has left, a new process that joins in time inherits all that it
// owned.
func (n *Node) Close() error {
	n.work.Close()
	n.lease.stop()
	n.transport.http.CloseIdleConnections()
	return nil
}

// Leave removes the node from the cluster at once. Any node may then claim its saved sandboxes.
func (n *Node) Leave(ctx context.Context) error {
	n.work.Close()
	return n.Store.Leave(ctx)
}

// Interval is how often a node renews its lease and refreshes its list of peers.
func (n *Node) Interval() time.Duration { return n.Lease / 5 }

// Report sets the function that fills in the node's status. It must be quick.
func (n *Node) Report(describe func(*model.NodeStatus)) { n.describe.Store(&describe) }

func (n *Node) Status() model.NodeStatus {
	status := model.NodeStatus{
		State: model.NodeStarting, Version: version.Get().Version, Protocol: model.ProtocolVersion, Platform: n.Platform,
	}
	if describe := n.describe.Load(); describe != nil {
		(*describe)(&status)
	}
	if n.Draining() {
		status.State = model.NodeDraining
	}
	return status
}

// BeginDrain makes the node take no more work, and tells the others.
func (n *Node) BeginDrain() {
	n.drainingSince.CompareAndSwap(nil, new(time.Now()))
	if ctx := n.work.Context(); n.renew(ctx) == nil {
		_ = n.refreshPeers(ctx) // After a failure, the last list of peers will do.
	}
}

// Draining is false for a single server.
func (n *Node) Draining() bool { return n != nil && n.drainingSince.Load() != nil }

// maxNotice keeps a long lease from delaying a stop. A peer that is slower than this answers 503 until it refreshes.
const maxNotice = 5 * time.Second

// AwaitDrainNoticed gives the other nodes time to refresh their peers after BeginDrain. Until then they
// may send requests here, which this node can pass on only while it runs.
func (n *Node) AwaitDrainNoticed() {
	if n.anyReady() != "" && !n.IsEvicted() {
		time.Sleep(min(n.Interval()*5/4, maxNotice) - time.Since(*n.drainingSince.Load()))
	}
}

// ErrDraining is returned for work that no other node is ready to take.
var ErrDraining = apierr.NodeUnavailable("this node is stopping, and no other is ready; try again")
