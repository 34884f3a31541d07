package sandbox

import (
	"cmp"
	"context"

	"cubby/internal/agentclient"
	"cubby/internal/cluster"
	"cubby/internal/fault"
	"cubby/internal/store"
)

// Route gives the server's own services the way to a sandbox's agent, on whichever node that is.
func (m *Manager) Route(ctx context.Context, record store.Sandbox) (*agentclient.Client, error) {
	way, err := m.Enter(ctx, record, true)
	if cluster.Redirect(err) == "" {
		return way, err
	}
	out, err := m.ask(ctx, order{Verb: toRoute, Project: record.Project, ID: record.ID})
	if err != nil {
		return nil, err
	}
	return agentclient.Through(remoteAgent{m.Cluster, out.Sandbox}), nil
}

// Enter gives the way into a sandbox for traffic whose tokens are already checked,
// or a cluster.Elsewhere. It waits out a pause. With wake, which is not for an
// onlooker, it resumes a sandbox that wakes on traffic.
func (m *Manager) Enter(ctx context.Context, record store.Sandbox, wake bool) (*agentclient.Client, error) {
	if err := cmp.Or(m.Cluster.Held(), m.checkOwner(record)); err != nil {
		return nil, err
	}
	m.markBusy()
	running := m.findLive(record.ID)
	if running != nil && !running.leaving.Load() && !running.machine.hasStopped() {
		return running.machine.agent, nil
	}
	err := m.change(ctx, record.Project, record.ID, func(record store.Sandbox, _ *live) (err error) {
		running, err = m.awaken(ctx, record, wake)
		return err
	})
	if err != nil {
		return nil, err
	}
	return running.machine.agent, nil
}

// awaken needs the sandbox's lock.
func (m *Manager) awaken(ctx context.Context, record store.Sandbox, wake bool) (_ *live, err error) {
	switch {
	case record.State == store.Suspended:
		err = m.unsuspend(ctx, record)
	case wake && record.Wakes():
		_, err = m.resumeFor(ctx, record, min(max(record.Settings.Lifetime, shortestWake), m.MaxLifetime), false, record.Blueprint.Size)
	}
	running := m.findLive(record.ID)
	switch {
	case err != nil:
		return nil, err
	case running == nil:
		return nil, fault.New(fault.NotFound, "a running sandbox %s was not found: it is paused; %s", record.ID, howToResume)
	case running.machine.hasStopped():
		return nil, NotFound(record.ID)
	}
	return running, nil
}

// Reachable lists the sandboxes of this node that Enter could give a way into.
func (m *Manager) Reachable() []string {
	m.mu.RLock()
	defer m.mu.RUnlock()
	reachable := make([]string, 0, len(m.live)+len(m.waking))
	for id := range m.live {
		reachable = append(reachable, id)
	}
	for id := range m.waking {
		reachable = append(reachable, id)
	}
	return reachable
}

// IsRunning reports whether a sandbox has a machine that works, or in a cluster may have.
func (m *Manager) IsRunning(id string) bool {
	if running := m.findLive(id); running != nil || m.Cluster == nil {
		return running != nil && !running.machine.hasStopped()
	}
	record, err := m.Find(m.ctx, id)
	return !fault.Is(err, fault.NotFound) && record.State != store.Paused
}

// IsInterrupted reports whether a sandbox that ran on this node is halted or on the move, and will go on.
func (m *Manager) IsInterrupted(id string) bool {
	return m.Cluster != nil && (m.Cluster.Held() != nil || m.findLive(id) == nil && m.IsRunning(id))
}
