package cluster

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"

	"google.golang.org/protobuf/types/known/emptypb"

	"cubby/internal/model"
	"cubby/internal/proto/nodepb"
	"cubby/internal/proto/nodepb/nodepbconnect"
	"cubby/internal/storage/db"
	"cubby/internal/util/apierr"
)

// One node leads each project: it coordinates the project's tasks, template builds, sessions and grants in memory.
// Their sandboxes run on any node.

type leaders struct {
	client nodepbconnect.LeadersClient
	// steppedDown is closed once a draining node has given up its projects.
	steppedDown chan struct{}
	// leading holds the projects whose work this node has taken over.
	leading sync.Map

	// mu is held while a project is taken over.
	mu       sync.Mutex
	takeOver func(ctx context.Context, project string) error
	// stalled holds the projects that are claimed, but could not be taken over.
	stalled map[string]bool
}

// OnTakeOver sets the function that takes over the work which a project's last leader left. After an error it is called again.
func (n *Node) OnTakeOver(takeOver func(ctx context.Context, project string) error) {
	n.leaders.mu.Lock()
	defer n.leaders.mu.Unlock()
	n.leaders.takeOver, n.leaders.stalled = takeOver, map[string]bool{}
}

// ProjectLeader returns nil if this node leads a project, and otherwise an apierr.NotOwnerError. The node becomes the
// leader if there is none. A single server leads every project.
func (n *Node) ProjectLeader(ctx context.Context, project string) error {
	if n == nil {
		return nil
	}
	if n.Draining() {
		select {
		case <-n.leaders.steppedDown:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	} else if _, leading := n.leaders.leading.Load(project); leading {
		return n.CheckLease()
	}
	leader, err := n.Store.ProjectLeader(ctx, project)
	vacant := errors.Is(err, db.ErrNotFound)
	switch {
	case err != nil && !vacant:
		return err
	case !vacant && leader != n.ID:
		return &apierr.NotOwnerError{Node: leader}
	case vacant && n.Status().State != model.NodeReady:
		if other := n.anyReady(); other != "" {
			return &apierr.NotOwnerError{Node: other}
		}
	}
	return n.becomeLeader(project)
}

func (n *Node) becomeLeader(project string) error {
	s := &n.leaders
	s.mu.Lock()
	defer s.mu.Unlock()
	if n.Draining() || s.takeOver == nil {
		return ErrDraining
	}
	if _, leading := s.leading.Load(project); leading {
		return nil
	}
	leader, err := n.Store.ClaimProject(n.work.Context(), project)
	if err != nil {
		return err
	}
	if leader != n.ID {
		return &apierr.NotOwnerError{Node: leader}
	}
	s.stalled[project] = true
	if err := s.takeOver(n.work.Context(), project); err != nil {
		return err
	}
	delete(s.stalled, project)
	s.leading.Store(project, true)
	return nil
}

// electLeaders finds leaders for the projects whose work would otherwise wait for a request.
func (n *Node) electLeaders(ctx context.Context) (err error) {
	n.leaders.mu.Lock()
	stalled := slices.Collect(maps.Keys(n.leaders.stalled))
	n.leaders.mu.Unlock()
	for _, project := range stalled {
		err = errors.Join(err, n.becomeLeader(project))
	}
	if !n.IsLeader() || n.Draining() {
		return err
	}
	leaderless, listErr := n.Store.LeaderlessProjects(ctx)
	// One slow node must not block later rounds.
	ctx, cancel := context.WithTimeout(ctx, n.Interval())
	defer cancel()
	for _, project := range leaderless {
		ready := append(n.Others(), model.Node{ID: n.ID, NodeStatus: n.Status()})
		ready = slices.DeleteFunc(ready, func(node model.Node) bool { return node.State != model.NodeReady })
		if len(ready) == 0 {
			break
		}
		chosen := To(ctx, ready[rand.IntN(len(ready))].ID)
		_, failed := n.leaders.client.Lead(chosen, &nodepb.LeadRequest{Project: project})
		err = errors.Join(err, failed)
	}
	return cmp.Or(listErr, err)
}

// StepDown releases this node's projects. The node must be draining, and have stopped all their work.
func (n *Node) StepDown(ctx context.Context) error {
	n.leaders.mu.Lock()
	defer n.leaders.mu.Unlock()
	select {
	case <-n.leaders.steppedDown:
	default:
		defer close(n.leaders.steppedDown)
	}
	clear(n.leaders.stalled)
	return n.Store.ReleaseProjects(ctx)
}

type leadersHandler struct{ node *Node }

func (h leadersHandler) Lead(ctx context.Context, request *nodepb.LeadRequest) (*emptypb.Empty, error) {
	return new(emptypb.Empty), h.node.ProjectLeader(ctx, request.GetProject())
}
