package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"cubby/internal/cluster"
	"cubby/internal/cluster/router"
	"cubby/internal/host/runtime/gvisor"
	"cubby/internal/model"
	"cubby/internal/storage/artifact/remote"
	"cubby/internal/storage/blob"
	"cubby/internal/storage/db"
)

// drainTimeout is how long a stopping node keeps trying to move what it has, such as while the bucket is away.
const drainTimeout = 5 * time.Minute

// member is what a server has besides, as a node of a cluster.
type member struct {
	records *db.Shared
	bucket  *blob.Bucket
	depot   *remote.Store
	router  *router.Router
	peers   net.Listener
	drained bool
}

// Evicted is closed if the cluster gives this node up for dead. It must then be closed, and may start again.
func (s *Server) Evicted() <-chan struct{} { return s.node.Evicted() }

// connect opens the cluster's database and bucket.
func (s *Server) connect(ctx context.Context) (_ *db.Store, err error) {
	config := s.config.Cluster
	self, err := s.readIdentity()
	if err != nil {
		return nil, err
	}
	if s.member.bucket, err = blob.OpenBucket(ctx, config.BlobURL); err != nil {
		return nil, fmt.Errorf("blob-url: %w", err)
	}
	if s.member.records, err = db.Connect(ctx, config.DatabaseURL, self.Node); err != nil {
		return nil, fmt.Errorf("database-url: %w", err)
	}
	s.onClose(s.member.records.Close)
	if err := s.agree(ctx, self); err != nil {
		return nil, err
	}
	if err := s.member.records.UseKey(config.ServerKey); err != nil {
		return nil, err
	}
	if s.member.depot, err = remote.Open(s.member.records, s.member.bucket, s.config.DataDir); err != nil {
		return nil, err
	}
	s.onClose(s.member.depot.Close)
	if err := s.join(ctx, self.Node); err != nil {
		return nil, err
	}
	return s.member.records.Store, s.encryptInCluster(ctx)
}

func (s *Server) join(ctx context.Context, id string) error {
	config := s.config.Cluster
	socket, err := listen(config.PeerListen)
	if err != nil {
		return fmt.Errorf("cannot listen for other nodes (choose another address with --peer-listen): %w", err)
	}
	s.onClose(func() error { _ = socket.Close(); return nil })
	address, err := config.peerAddress(socket.Addr().(*net.TCPAddr), s.member.records.Host())
	if err != nil {
		return err
	}
	node, err := cluster.Join(ctx, cluster.Config{
		Store: s.member.records, ID: id, Address: address, Lease: config.Lease, Platform: gvisor.HostPlatform(), ServerKey: config.ServerKey,
	})
	if err != nil {
		return err
	}
	s.onClose(node.Close)
	s.node, s.member.peers = node, node.Listen(socket)
	slog.Info("joined the cluster", "node", config.NodeName, "address", address)
	return nil
}

// takeOver takes up the work under way in a project, or with "" in all. Tasks go last, since that step cannot be repeated.
func (s *Server) takeOver(ctx context.Context, project string) error {
	if err := errors.Join(s.templates.TakeOver(ctx, project), s.escalations.TakeOver(ctx, project)); err != nil {
		return err
	}
	return s.tasks.TakeOver(ctx, project)
}

// openToWork comes once every service is up.
func (s *Server) openToWork(ctx context.Context, front, peers *http.Server) error {
	node := s.node
	if node == nil {
		return s.takeOver(ctx, "")
	}
	node.OnTakeOver(s.takeOver)
	peers.Handler = node.Handler(front.Handler, s.profiles.SandboxAsCaller)
	s.serve(peers, s.member.peers)
	node.Report(func(status *model.NodeStatus) {
		s.member.router.Describe(status)
		if s.templates.Healthy() == nil {
			status.State = model.NodeReady
		}
	})
	s.onClose(func() error { node.BeginDrain(); return nil })
	return nil
}

// drain moves what the node has to the others. Its other services have stopped.
func (s *Server) drain() error {
	node, ctx := s.node, context.Background()
	if !node.Draining() {
		node.BeginDrain()
	}
	for giveUp := time.Now().Add(drainTimeout); !node.IsEvicted(); time.Sleep(time.Second) {
		err := errors.Join(node.StepDown(ctx), s.member.router.Drain(ctx))
		if s.member.drained = err == nil; err == nil || time.Now().After(giveUp) {
			return err
		}
		slog.Warn("cannot move everything off this node yet; will try again", "error", err)
	}
	return nil
}

// leave spares the others the wait for the lease to run out. A node that still has sandboxes stays, for its successor to adopt them.
func (s *Server) leave() error {
	if !s.member.drained {
		return nil
	}
	return s.node.Leave(context.Background())
}
