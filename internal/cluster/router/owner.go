package router

import (
	"context"
	"slices"

	"cubby/internal/cluster"
	"cubby/internal/model"
	"cubby/internal/util/apierr"
)

// maxHandOvers keeps full nodes from passing a sandbox round for ever.
const maxHandOvers = 3

// A Router is the sandbox.Node of its manager.

func (r *Router) ID() string { return r.node.ID }

func (r *Router) CheckLease() error { return r.node.CheckLease() }

func (r *Router) IsLeader() bool { return r.node.IsLeader() }

func (r *Router) IsEvicted() bool { return r.node.IsEvicted() }

func (r *Router) Claim(ctx context.Context, record model.Sandbox) error {
	if cluster.Hops(ctx) < maxHandOvers {
		nodes, err := r.rankForResume(ctx, record)
		if err != nil {
			return err
		}
		if len(nodes) > 0 && nodes[0] != r.node.ID {
			return &apierr.NotOwnerError{Node: nodes[0]}
		}
	}
	return r.node.Store.ClaimSandbox(ctx, record.ID)
}

func (r *Router) HandOver(ctx context.Context, record model.Sandbox, refused bool) error {
	if cluster.Hops(ctx) >= maxHandOvers {
		return nil
	}
	nodes, err := r.rankForResume(ctx, record)
	nodes = slices.DeleteFunc(nodes, func(node string) bool { return refused && node == r.node.ID })
	if err != nil || len(nodes) == 0 || nodes[0] == r.node.ID {
		return err
	}
	if err := r.node.Store.ReleaseSandbox(ctx, record.ID); err != nil {
		return err
	}
	r.expectOn(nodes[0], record.Source, preferSelf)
	return &apierr.NotOwnerError{Node: nodes[0]}
}

// rankForResume lists the nodes that could run a saved sandbox, best first.
func (r *Router) rankForResume(ctx context.Context, record model.Sandbox) ([]string, error) {
	volumeOwners, err := r.stack.Volumes.Owners(ctx, record.Settings.Volumes)
	return rank(r.self(), r.node.Others(), record.Source, volumeOwners, preferSelf), err
}
