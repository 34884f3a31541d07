package sandbox

import (
	"context"
	"fmt"
	"os"

	"cubby/internal/metrics"
	"cubby/internal/runtime"
	"cubby/internal/store"
)

func (m *Manager) startOn(ctx context.Context, host runtime.Runtime, from store.Snapshot, spec runtime.Spec) (_ runtime.Machine, err error) {
	if from.HasMemory() {
		spec.AwaitChecked = func() error { return nil }
		spec.IsCache = m.Vault.IsCache(from.ID)
		if spec.Memory, err = m.Vault.MemoryPath(from.ID); err != nil {
			return nil, err
		}
	}
	phase := "refill"
	if !spec.Background {
		waited := metrics.Phase("queue")
		endTurn, err := m.starts.take(ctx)
		if err != nil {
			return nil, err
		}
		defer endTurn()
		waited()
		phase = map[bool]string{true: "restore", false: "boot"}[from.HasMemory()]
	}
	defer metrics.Phase(phase)()
	ctx, cancel := context.WithTimeoutCause(ctx, startPatience, fmt.Errorf("the runtime did not start it within %s", startPatience))
	defer cancel()
	ctx, stop := m.Cluster.WhileHeld(ctx)
	defer stop()
	return host.Start(ctx, spec)
}

// boot waits for a fresh machine's agent, and gives it the snapshot's files.
func (m *Manager) boot(ctx context.Context, c *machine, from store.Snapshot) error {
	// A whole kernel may have to come up first, and nothing of the user's runs yet that could stall it.
	if err := c.whileAlive(ctx, startPatience, c.agent.AwaitListening); err != nil || from.ID == "" {
		return err
	}
	path, err := m.Vault.FilesPath(from.ID)
	if err != nil {
		return err
	}
	layer, err := os.Open(path)
	if err != nil {
		return err
	}
	defer layer.Close()
	if err := c.whileAlive(ctx, diskPatience, func(ctx context.Context) error { return c.agent.ApplyLayer(ctx, layer) }); err != nil {
		return err
	}
	// The snapshot is about to go, and a disk that fills must not take its files.
	return c.Flush()
}
