package cluster

import (
	"cubby/internal/model"
	"cubby/internal/util/apierr"
)

// A Node is the machine.Fence of its host.

// CPUFeatures implements machine.Fence.
func (n *Node) CPUFeatures() string { return n.Platform.Features }

// CheckStart implements machine.Fence.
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
