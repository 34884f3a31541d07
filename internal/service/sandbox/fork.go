package sandbox

import (
	"context"
	"sync"
	"time"

	"cubby/internal/host/machine"
	"cubby/internal/model"
	"cubby/internal/storage/snapstore"
	"cubby/internal/util/apierr"
	"cubby/internal/util/crashpoint"
	"cubby/internal/util/ids"
)

// Fork is one copy of a sandbox, or why it could not be made.
type Fork struct {
	Sandbox model.Sandbox
	Err     error
}

func (m *Manager) Fork(ctx context.Context, project, id string, count int, timeout *time.Duration) ([]Fork, error) {
	if count < 1 || count > maxForks {
		return nil, apierr.New(apierr.Invalid, "count is %d, and must be from 1 to %d", count, maxForks)
	}
	lifetime, err := m.lifetime(timeout)
	if err != nil {
		return nil, err
	}
	var child model.Sandbox
	var unpin func()
	err = m.changeRunning(ctx, project, id, func(running *instance) (err error) {
		parent := running.record()
		if why := m.config.Runtimes.WhyNoMemory(parent); why != "" {
			return refuseMemory("sandbox %s cannot be forked, since %s; "+
				"take a snapshot of its files, and create sandboxes from that", id, why)
		}
		child = model.Sandbox{Project: project, Source: parent.Source, Settings: parent.Settings}
		child.Spec, unpin, err = m.capture(ctx, running, snapstore.Options{Memory: true, Transient: true})
		return err
	})
	if err != nil {
		return nil, err
	}
	defer m.config.Work.Go(func() { m.config.Snapshots.Remove(child.Spec.Snapshot.ID) })
	defer unpin()
	crashpoint.Reach("fork", "saved")
	child.Settings.Lifetime = lifetime

	ctx = machine.WithSiblings(ctx, count)
	forks := make([]Fork, count)
	var starts sync.WaitGroup
	for i := range forks {
		starts.Go(func() { forks[i].Sandbox, forks[i].Err = m.startFork(ctx, child, id) })
	}
	starts.Wait()
	return forks, nil
}

func (m *Manager) startFork(ctx context.Context, record model.Sandbox, parentID string) (model.Sandbox, error) {
	record.ID = ids.New()
	unlock, err := m.lock(ctx, record.ID)
	if err != nil {
		return model.Sandbox{}, err
	}
	defer unlock()
	return m.create(ctx, record, false, "Forked from sandbox "+parentID)
}
