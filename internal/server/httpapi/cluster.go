package httpapi

import (
	"net/http"
	"slices"

	"cubby/internal/model"
	"cubby/internal/proto/rest"
	"cubby/internal/util/apierr"
)

// handleIfHere runs the route's handler, unless the project's leader must. It then returns an apierr.NotOwnerError.
func (s *Services) handleIfHere(c *call) error {
	switch c.route.servedBy {
	case leader:
		if err := s.Cluster.ProjectLeader(c.Context(), c.project()); err != nil {
			return err
		}
	case leaderIfUp:
		err := s.Cluster.ProjectLeader(c.Context(), c.project())
		if err != nil && s.forwardToOwner(c, err) == nil {
			return nil
		}
	}
	return c.route.handle(c)
}

// forwardToOwner proxies the request, as it came, to the node that an apierr.NotOwnerError names. It returns any other error.
func (s *Services) forwardToOwner(c *call, err error) error {
	if node := apierr.OwnerOf(err); node != "" && c.route.servedBy != anyNode {
		return s.forward(c, node)
	}
	return err
}

func (s *Services) forward(c *call, node string) error {
	err := s.Cluster.Forward(c.w, c.Request, node)
	c.forwarded = err == nil
	return err
}

func (s *Services) listNodes(c *call) error {
	if s.Cluster == nil {
		return c.reply(http.StatusOK, []rest.Node{})
	}
	nodes, err := s.Cluster.Store.Nodes(c.Context())
	return c.ok(describeAll(nodes, func(node model.Node) rest.Node {
		described := rest.Node{
			Name: model.NodeName(node.ID), Address: node.Address, State: rest.NodeState(node.State),
			Version: node.Version, Arch: node.Platform.Arch,
			Runtimes:  slices.DeleteFunc(slices.Clone(model.Runtimes), func(name string) bool { return !node.Runs(name) }),
			Sandboxes: node.Running, MemoryMB: node.MemoryMB, PromisedMB: int(node.Load * float64(node.MemoryMB)),
		}
		if node.LeaseLeft <= 0 {
			described.State = rest.NodeStateUnreachable
		}
		return described
	}), err)
}
