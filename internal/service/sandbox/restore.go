package sandbox

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"sync"

	"cubby/internal/host/runtime"
	"cubby/internal/model"
	"cubby/internal/util/metrics"
)

func (m *Manager) startOn(ctx context.Context, host runtime.Runtime, from model.Snapshot, spec runtime.Options) (runtime.Machine, error) {
	if err := m.checkOrRefetch(ctx, cmp.Or(from.Binary, m.Vault.Binary), m.Vault.CheckBinary); err != nil {
		return nil, err
	}
	if from.HasMemory() {
		return m.restoreOn(ctx, host, from, spec)
	}
	return m.startInTurn(ctx, host, "boot", spec)
}

// restoreOn checks the snapshot while the machine boots.
func (m *Manager) restoreOn(ctx context.Context, host runtime.Runtime, from model.Snapshot, spec runtime.Options) (runtime.Machine, error) {
	spec.Memory, spec.IsCache = m.Vault.MemoryPath(from.ID), m.Vault.IsCache(from.ID)
	spec.AwaitChecked = meanwhile(func() error { return m.checkOrRefetch(ctx, from.ID, m.Vault.CheckMemory) })
	// The driver of another build may not know how to wait.
	if from.Binary != m.Vault.Binary {
		if err := spec.AwaitChecked(); err != nil {
			return nil, err
		}
	}
	started, err := m.startInTurn(ctx, host, "restore", spec)
	if err != nil {
		// Damage explains whatever else went wrong.
		return nil, cmp.Or(spec.AwaitChecked(), err)
	}
	return started, nil
}

// meanwhile starts work, and gives a function that waits for its outcome.
func meanwhile(work func() error) (await func() error) {
	await = sync.OnceValue(work)
	go func() { _ = await() }()
	return await
}

func (m *Manager) startInTurn(ctx context.Context, host runtime.Runtime, phase string, spec runtime.Options) (runtime.Machine, error) {
	if spec.Background {
		phase = "refill"
	} else {
		waited := metrics.Phase("queue")
		endTurn, err := m.starts.take(ctx)
		if err != nil {
			return nil, err
		}
		defer endTurn()
		waited()
	}
	defer metrics.Phase(phase)()
	ctx, cancel := context.WithTimeoutCause(ctx, startTimeout, fmt.Errorf("the runtime did not start it within %s", startTimeout))
	defer cancel()
	ctx, stop := m.Cluster.WithLease(ctx)
	defer stop()
	return host.Start(ctx, spec)
}

// boot waits for a fresh machine's agent, and gives it the snapshot's files.
func (m *Manager) boot(ctx context.Context, c *machine, from model.Snapshot) error {
	// A whole kernel may have to come up first, and nothing of the user's runs yet that could stall it.
	if err := c.whileAlive(ctx, startTimeout, c.agent.AwaitListening); err != nil || from.ID == "" {
		return err
	}
	path, err := m.SavedFiles(ctx, from.ID)
	if err != nil {
		return err
	}
	layer, err := os.Open(path)
	if err != nil {
		return err
	}
	defer layer.Close()
	if err := c.whileAlive(ctx, diskTimeout, func(ctx context.Context) error { return c.agent.ApplyLayer(ctx, layer) }); err != nil {
		return err
	}
	// The snapshot is about to go, and a disk that fills must not take its files.
	return c.Flush()
}
