package machine

import (
	"context"

	"cubby/internal/model"
)

// Fence keeps a node of a cluster from running machines that another node may have taken over.
type Fence interface {
	// CheckStart says why this host may not start a machine from a spec. RuntimeErr is why it cannot run its runtime.
	CheckStart(spec model.MachineSpec, runtimeErr error) error
	// WithLease returns a context that also ends if the node loses its lease.
	WithLease(ctx context.Context) (context.Context, context.CancelFunc)
	// Draining reports whether the node is moving its work to others.
	Draining() bool
	// CPUFeatures is recorded with saved memory, so that only a node with those features restores it.
	CPUFeatures() string
}

// NoFence is the Fence of a single server.
type NoFence struct{}

func (NoFence) CheckStart(_ model.MachineSpec, runtimeErr error) error { return runtimeErr }

func (NoFence) WithLease(ctx context.Context) (context.Context, context.CancelFunc) {
	return ctx, func() {}
}

func (NoFence) Draining() bool { return false }

func (NoFence) CPUFeatures() string { return "" }

// CheckStart says why this host cannot, or may not, start a machine from a spec.
func (h *Host) CheckStart(ctx context.Context, spec model.MachineSpec) error {
	return h.config.Fence.CheckStart(spec, h.config.Runtimes.Check(ctx, spec.Runtime))
}

// Draining reports whether the host should keep no idle machines.
func (h *Host) Draining() bool { return h.config.Fence.Draining() }

// SetLeaseLost halts every machine and cuts the sandboxes' connections, or lets the machines continue.
func (h *Host) SetLeaseLost(lost bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.leaseLost = lost
	for _, m := range h.machines {
		if m != nil {
			m.changeHalts(func(state *halts) { state.noLease = lost })
		}
	}
	for _, m := range h.machines {
		if lost && m != nil && m.owner.Load() != nil {
			m.cutConnections()
		}
	}
}

// KillAll is for a node that has been evicted. It unblocks all work that waits for a halted machine.
func (h *Host) KillAll() {
	for _, m := range h.started() {
		_ = m.Destroy() // Whoever holds the machine repeats this, and reports a failure.
	}
}
