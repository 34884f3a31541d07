package machine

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

type siblingsKey struct{}

// WithSiblings returns a context for count launches from one snapshot, so that the first can share its memory too.
func WithSiblings(ctx context.Context, count int) context.Context {
	return context.WithValue(ctx, siblingsKey{}, count-1)
}

// startRuntime has the runtime boot a machine, or restore its snapshot's memory.
func (h *Host) startRuntime(
	ctx context.Context, m *Machine, spec model.MachineSpec, options runtime.Options,
) (runtime.Machine, error) {
	if err := h.config.Artifacts.CheckBinary(ctx, m.Binary); err != nil {
		return nil, err
	}
	snapshot, snapshots := spec.Snapshot, h.config.Snapshots
	if !snapshot.HasMemory() {
		return h.startLimited(ctx, m, "boot", options)
	}

	// The memory's checksums are verified while the kernel boots.
	awaitChecked := sync.OnceValue(func() error { return h.config.Artifacts.CheckMemory(ctx, snapshot.ID) })
	go func() { _ = awaitChecked() }()
	options.Memory, options.IsCache = snapshots.MemoryPath(snapshot.ID), snapshots.IsCache(snapshot.ID)
	options.AwaitChecked = awaitChecked
	options.Siblings, _ = ctx.Value(siblingsKey{}).(int)
	started, err := h.startLimited(ctx, m, "restore", options)
	if err != nil {
		// Damage explains whatever else went wrong.
		return nil, cmp.Or(awaitChecked(), err)
	}
	return started, nil
}

// startLimited calls the runtime within the limit on concurrent starts, and times that as a phase.
func (h *Host) startLimited(ctx context.Context, m *Machine, phase string, options runtime.Options) (runtime.Machine, error) {
	if options.Background {
		phase = "refill"
	} else {
		queued := metrics.Phase("queue")
		release, err := h.starts.acquire(ctx)
		if err != nil {
			return nil, err
		}
		defer release()
		queued()
	}
	defer metrics.Phase(phase)()
	ctx, cancel := context.WithTimeoutCause(ctx, startTimeout, fmt.Errorf("the runtime did not start it within %s", startTimeout))
	defer cancel()
	ctx, stop := h.config.Fence.WithLease(ctx)
	defer stop()
	return h.startOnSpare(ctx, m, options)
}

// loadFiles waits for the agent of a freshly booted machine, and gives it the files of a snapshot, if there is one.
// Restored memory has its files already.
func (m *Machine) loadFiles(ctx context.Context, snapshot model.Snapshot) error {
	if snapshot.HasMemory() {
		return nil
	}
	// A whole kernel may have to boot first, and no user code runs yet that could stall it.
	if err := m.call(ctx, startTimeout, m.Agent.AwaitListening); err != nil || snapshot.ID == "" {
		return err
	}
	path, err := m.host.config.Artifacts.FilesPath(ctx, snapshot.ID)
	if err != nil {
		return err
	}
	files, err := os.Open(path)
	if err != nil {
		return err
	}
	defer files.Close()
	if err := m.call(ctx, diskTimeout, func(ctx context.Context) error { return m.Agent.ApplyLayer(ctx, files) }); err != nil {
		return err
	}
	// The snapshot is about to be deleted, so the files must be safe from a full disk first.
	return m.Flush()
}
