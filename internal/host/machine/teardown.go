package machine

import (
	"context"
	"maps"
	"slices"

	"cubby/internal/util/metrics"
)

// Removing a machine takes far longer than stopping its code, so a kill does only the latter before it returns.
// The machine holds its room until it is gone, and whatever lacks room meanwhile waits for that.

// Kill returns once no more of the machine's code runs, and leaves the rest of Remove to the background.
// The caller must have entered the host's work group, whose Close then waits for the teardown.
func (m *Machine) Kill() {
	// A volume may be deleted or moved as soon as its sandbox has ended.
	if len(m.volumes) > 0 || m.KillProcesses() != nil {
		m.Remove()
		return
	}
	h, done := m.host, make(chan struct{})
	h.mu.Lock()
	defer h.mu.Unlock()
	h.teardowns[m.ID] = done
	h.config.Work.Continue(func() {
		defer metrics.Phase("teardown")()
		defer close(done)
		m.Remove()
		h.mu.Lock()
		defer h.mu.Unlock()
		delete(h.teardowns, m.ID)
	})
}

// retryAfterTeardowns calls try. If that lacks room, it waits for the teardowns that were under way, and calls it again.
func (h *Host) retryAfterTeardowns(ctx context.Context, try func() error) error {
	// They are listed first, since one may end just after try has looked.
	h.mu.RLock()
	pending := slices.Collect(maps.Values(h.teardowns))
	h.mu.RUnlock()
	err := try()
	if !lacksRoom(err) || len(pending) == 0 {
		return err
	}
	for _, done := range pending {
		select {
		case <-done:
		case <-ctx.Done():
			return err
		}
	}
	return try()
}
