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
	"cubby/internal/util/wait"
)

// drainTimeout is how long a stopping node retries moving its sandboxes and volumes, as during an outage of the bucket.
const drainTimeout = 5 * time.Minute

// member holds the parts that only a node of a cluster has.
type member struct {
	records *db.Shared
	bucket  *blob.Bucket
	remote  *remote.Store
	router  *router.Router
	peers   net.Listener
	drained bool
}

// Evicted is closed if the cluster evicts this node as dead. The server must then be closed, and may start again.
func (s *Server) Evicted() <-chan struct{} { return s.node.Evicted() }

// openCluster opens the cluster's database and bucket, and joins the cluster.
func (s *Server) openCluster(ctx context.Context) (_ *db.Store, err error) {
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
	if err := s.checkClusterSettings(ctx, self); err != nil {
		return nil, err
	}
	if err := s.member.records.UseKey(config.ServerKey); err != nil {
		return nil, err
	}
	if s.member.remote, err = remote.Open(s.member.records, s.member.bucket, s.config.DataDir); err != nil {
		return nil, err
	}
	s.onClose(s.member.remote.Close)
	if err := s.join(ctx, self.Node); err != nil {
		return nil, err
	}
	s.encryptInBackground(ctx, s.member.records.Store)
	return s.member.records.Store, nil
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
		Store: s.member.records, ID: id, Address: address, Lease: config.Lease, Platform: gvisor.HostPlatform(),
		ServerKey: config.ServerKey,
	})
	if err != nil {
		return err
	}
	s.onClose(node.Close)
	s.node, s.member.peers = node, node.Listen(socket)
	slog.Info("joined the cluster", "node", config.NodeName, "address", address)
	return nil
}

// takeOver continues the unfinished work of a project, or with "" of all. Tasks go last, since that step cannot be repeated.
func (s *Server) takeOver(ctx context.Context, project string) error {
	if err := errors.Join(s.templates.TakeOver(ctx, project), s.escalations.TakeOver(ctx, project)); err != nil {
		return err
	}
	return s.tasks.TakeOver(ctx, project)
}

// acceptWork takes over unfinished work, or in a cluster serves the other nodes. Every service must be up.
func (s *Server) acceptWork(ctx context.Context, front, peers *http.Server) error {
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

// drain moves the node's sandboxes and volumes to other nodes. The services above the lifecycle have stopped.
func (s *Server) drain() error {
	node, ctx := s.node, context.Background()
	if !node.Draining() {
		node.BeginDrain()
	}
	defer node.AwaitDrainNoticed()
	retrying, cancel := context.WithTimeout(ctx, drainTimeout)
	defer cancel()
	return wait.Retry(retrying, wait.Backoff{Min: time.Second}, wait.Always, func() error {
		if node.IsEvicted() {
			return nil
		}
		err := errors.Join(node.StepDown(ctx), s.member.router.Drain(ctx))
		s.member.drained = err == nil
		if err != nil && retrying.Err() == nil {
			slog.Warn("cannot move everything off this node yet; will try again", "error", err)
		}
		return err
	})
}

// leave saves the other nodes from waiting for the lease to expire. A node that still has sandboxes stays a member, so
// that its next start can adopt them.
func (s *Server) leave() error {
	if !s.member.drained {
		return nil
	}
	return s.node.Leave(context.Background())
}
