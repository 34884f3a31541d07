package machine

import (
	"context"

	"cubby/internal/model"
)

type promotionKey struct{}

// WithPromotion returns a context for a start ForPool, which yields the CPU only until promote is called or ctx ends.
func WithPromotion(ctx context.Context) (_ context.Context, promote func()) {
	promoted, promote := context.WithCancel(ctx)
	return context.WithValue(ctx, promotionKey{}, promoted), promote
}

func promotionOf(ctx context.Context) context.Context {
	promoted, _ := ctx.Value(promotionKey{}).(context.Context)
	return promoted
}

// LaunchFrozen restores a snapshot's memory for a pool, and freezes its processes until somebody asks for them.
// Thaw and then Init complete the launch.
func (h *Host) LaunchFrozen(ctx context.Context, record model.Sandbox) (*Machine, error) {
	return h.launch(ctx, record, h.need(record.Spec), ForPool, func(m *Machine) error {
		return m.call(ctx, agentTimeout, m.Freeze)
	})
}

// ClientStarts is how many starts are running at the normal CPU weight.
func (h *Host) ClientStarts() int { return int(h.starts.held.Load()) }

// SpareMemory measures the host's memory, and how much of it is free beyond twice the low watermark.
func (h *Host) SpareMemory() (total, spare int64) {
	memory := h.reclaimer.measure()
	return memory.total, memory.free - 2*memory.Low
}
