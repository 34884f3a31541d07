package cluster

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"

	"cubby/internal/model"
	"cubby/internal/storage/db"
	"cubby/internal/util/apierr"
)

// A project's tasks, builds, execute sessions and grants are put in order in one
// process's memory. That process is its steward. Their sandboxes run anywhere.

const stewardOrder = "steward"

type stewards struct {
	// resigned is closed once a draining node has given up its projects.
	resigned chan struct{}
	// assumed holds the projects whose work this node has taken up.
	assumed sync.Map

	// mu is held while a project is taken up.
	mu       sync.Mutex
	takeOver func(ctx context.Context, project string) error
	// stalled holds the projects that are claimed, but could not be taken up.
	stalled map[string]bool
}

// OnTakeOver gives the function that takes up the work which a project's last steward left. After an error it is called again.
func (n *Node) OnTakeOver(takeOver func(ctx context.Context, project string) error) {
	n.stewards.mu.Lock()
	defer n.stewards.mu.Unlock()
	n.stewards.takeOver, n.stewards.stalled = takeOver, map[string]bool{}
}

// ProjectLeader returns nil if this node is a project's steward, which it becomes if there
// is none, and otherwise an Elsewhere. A server on its own is every project's.
func (n *Node) ProjectLeader(ctx context.Context, project string) error {
	if n == nil {
		return nil
	}
	if n.Draining() {
		select {
		case <-n.stewards.resigned:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	} else if _, assumed := n.stewards.assumed.Load(project); assumed {
		return n.CheckLease()
	}
	steward, err := n.Store.ProjectLeader(ctx, project)
	vacant := errors.Is(err, db.ErrNotFound)
	switch {
	case err != nil && !vacant:
		return err
	case !vacant && steward != n.ID:
		return &apierr.NotOwnerError{Node: steward}
	case vacant && n.Status().State != model.NodeReady:
		if other := n.anyReady(); other != "" {
			return &apierr.NotOwnerError{Node: other}
		}
	}
	return n.becomeSteward(project)
}

func (n *Node) becomeSteward(project string) error {
	s := &n.stewards
	s.mu.Lock()
	defer s.mu.Unlock()
	if n.Draining() || s.takeOver == nil {
		return ErrDraining
	}
	if _, assumed := s.assumed.Load(project); assumed {
		return nil
	}
	steward, err := n.Store.ClaimProject(n.ctx, project)
	if err != nil {
		return err
	}
	if steward != n.ID {
		return &apierr.NotOwnerError{Node: steward}
	}
	s.stalled[project] = true
	if err := s.takeOver(n.ctx, project); err != nil {
		return err
	}
	delete(s.stalled, project)
	s.assumed.Store(project, true)
	return nil
}

// findStewards sees to the projects whose work would otherwise wait for a request.
func (n *Node) findStewards() (err error) {
	n.stewards.mu.Lock()
	stalled := slices.Collect(maps.Keys(n.stewards.stalled))
	n.stewards.mu.Unlock()
	for _, project := range stalled {
		err = errors.Join(err, n.becomeSteward(project))
	}
	if !n.IsLeader() || n.Draining() {
		return err
	}
	neglected, listErr := n.Store.LeaderlessProjects(n.ctx)
	// A node that is slow to answer is no reason to neglect the rest.
	ctx, cancel := context.WithTimeout(n.ctx, n.Interval())
	defer cancel()
	for _, project := range neglected {
		ready := slices.DeleteFunc(append(n.Others(), model.Node{ID: n.ID, NodeStatus: n.Status()}), func(node model.Node) bool { return node.State != model.NodeReady })
		if len(ready) == 0 {
			break
		}
		_, failed := Call[struct{}](ctx, n, ready[rand.IntN(len(ready))].ID, stewardOrder, project)
		err = errors.Join(err, failed)
	}
	return cmp.Or(listErr, err)
}

// StepDown leaves this node's projects to others. It is draining, and has stopped all their work.
func (n *Node) StepDown(ctx context.Context) error {
	n.stewards.mu.Lock()
	defer n.stewards.mu.Unlock()
	select {
	case <-n.stewards.resigned:
	default:
		defer close(n.stewards.resigned)
	}
	clear(n.stewards.stalled)
	return n.Store.ReleaseProjects(ctx)
}
