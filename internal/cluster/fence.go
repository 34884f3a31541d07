package cluster

import (
	"context"
	"io"

	"cubby/internal/model"
	"cubby/internal/storage/blob"
	"cubby/internal/util/apierr"
)

// A Node is the machine.Fence of its host.

func (n *Node) CPUFeatures() string { return n.Platform.Features }

func (n *Node) CheckStart(spec model.MachineSpec, runtimeErr error) error {
	incompatible := func(format string, args ...any) error {
		return apierr.New(apierr.Unavailable, format, args...).WithCode("no_compatible_node")
	}
	switch {
	case n.Draining():
		return ErrDraining
	case runtimeErr != nil:
		return incompatible("this node cannot run the runtime %s, and none that can is ready", spec.Runtime)
	case !n.Platform.Serves(model.Platform{Arch: spec.Arch}):
		return incompatible("the template is built for %s, and no such node is ready", spec.Arch)
	case !n.Platform.Serves(spec.Needs()):
		return incompatible("the memory was saved on a CPU with features that no ready node has; it is kept until one joins")
	}
	return n.CheckLease()
}

// Fence keeps a node without a lease from replacing or removing the blobs of its successor.
func (n *Node) Fence(blobs blob.Store) blob.Store { return fenced{blobs, n} }

type fenced struct {
	blob.Store
	node *Node
}

func (f fenced) Put(ctx context.Context, key string, content io.Reader) error {
	ctx, cancel := f.node.WithLease(ctx)
	defer cancel()
	return f.Store.Put(ctx, key, content)
}

func (f fenced) RemoveAll(ctx context.Context, folder string) error {
	ctx, cancel := f.node.WithLease(ctx)
	defer cancel()
	return f.Store.RemoveAll(ctx, folder)
}
