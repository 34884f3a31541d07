package httpapi

import (
	"net/http"
	"slices"

	"cubby/internal/model"
	"cubby/internal/proto/rest"
	"cubby/internal/util/apierr"
)

// A handler need not know of other nodes. If a service says that the request is
// for one, it is passed on as it came.

// passOn gives nil if it has had another node answer. Any other error than a cluster.Elsewhere it gives back.
func (s *Services) passOn(c *call, err error) error {
	node := apierr.OwnerOf(err)
	if node == "" {
		return err
	}
	err = s.Cluster.Forward(c.w, c.Request, node)
	c.passedOn = err == nil
	return err
}

// atSteward is for a route that the steward of the caller's project must serve.
func (s *Services) atSteward(handle func(*call) error) func(*call) error {
	return func(c *call) error {
		if err := s.Cluster.ProjectLeader(c.Context(), c.project()); err != nil {
			return err
		}
		return handle(c)
	}
}

// bestAtSteward is for a read to which the steward can add what is not stored. Without it, the store will do.
func (s *Services) bestAtSteward(handle func(*call) error) func(*call) error {
	return func(c *call) error {
		if _ = s.passOn(c, s.Cluster.ProjectLeader(c.Context(), c.project())); c.passedOn {
			return nil
		}
		return handle(c)
	}
}

func (s *Services) listNodes(c *call) error {
	var nodes []model.Node
	if s.Cluster != nil {
		var err error
		if nodes, err = s.Cluster.Store.Nodes(c.Context()); err != nil {
			return err
		}
	}
	return c.reply(http.StatusOK, describeAll(nodes, func(node model.Node) rest.Node {
		described := rest.Node{
			Name: model.NodeName(node.ID), Address: node.Address, State: rest.NodeState(node.State), Version: node.Version, Arch: node.Platform.Arch,
			Runtimes:  slices.DeleteFunc(slices.Clone(model.Runtimes), func(name string) bool { return !node.Runs(name) }),
			Sandboxes: node.Running, MemoryMB: node.MemoryMB, PromisedMB: int(node.Load * float64(node.MemoryMB)),
		}
		if node.LeaseLeft <= 0 {
			described.State = rest.NodeStateUnreachable
		}
		return described
	}))
}
