package sandbox

import (
	"cmp"
	"context"
	"time"

	"cubby/internal/host/agentclient"
	"cubby/internal/host/capacity"
	"cubby/internal/model"
	"cubby/internal/util/apierr"
	"cubby/internal/util/wait"
)

// Route gives the server's own services the way to a sandbox's agent, on whichever node that is.
func (m *Manager) Route(ctx context.Context, record model.Sandbox) (*agentclient.Client, error) {
	way, err := m.Enter(ctx, record, true)
	if apierr.OwnerOf(err) == "" {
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
func (m *Manager) Enter(ctx context.Context, record model.Sandbox, wake bool) (*agentclient.Client, error) {
	if err := cmp.Or(m.Cluster.CheckLease(), m.checkOwner(record)); err != nil {
		return nil, err
	}
	m.markBusy()
	running := m.findLive(record.ID)
	if running == nil || running.leaving.Load() || running.machine.hasStopped() {
		var err error
		if running, err = m.awakenWhenThereIsRoom(ctx, record, wake); err != nil {
			return nil, err
		}
	}
	running.activity.track(ctx)
	return running.machine.agent, nil
}

// wakeTimeout is how long traffic waits for the memory of other sandboxes. It outlasts their shortestTurn.
const wakeTimeout = 30 * time.Second

// awakenWhenThereIsRoom waits without the sandbox's lock, so that it can be killed or paused meanwhile.
func (m *Manager) awakenWhenThereIsRoom(ctx context.Context, record model.Sandbox, wake bool) (running *live, err error) {
	for giveUp := time.Now().Add(wakeTimeout); ; {
		suspended := false
		err = m.change(ctx, record.Project, record.ID, func(record model.Sandbox, _ *live) (err error) {
			suspended = record.State == model.Suspended
			running, err = m.awaken(ctx, record, wake)
			return err
		})
		if !suspended || !wake || capacity.MemoryLacked(err) == 0 || time.Now().After(giveUp) || wait.For(ctx, time.Second/2) != nil {
			return running, err
		}
	}
}

// awaken needs the sandbox's lock.
func (m *Manager) awaken(ctx context.Context, record model.Sandbox, wake bool) (_ *live, err error) {
	switch {
	case record.State == model.Suspended && wake:
		err = m.unsuspend(ctx, record, forWake)
	case record.State == model.Suspended:
		err = m.unsuspend(ctx, record, forCarryOn)
	case wake && record.Wakes():
		_, err = m.resumeFor(ctx, record, min(max(record.Settings.Lifetime, shortestWake), m.MaxLifetime), false, record.Spec.Size)
	}
	running := m.findLive(record.ID)
	switch {
	case err != nil:
		return nil, err
	case running == nil:
		return nil, apierr.New(apierr.NotFound, "a running sandbox %s was not found: it is paused; %s", record.ID, howToResume)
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

// IsRunning reports whether a sandbox has a machine that works, is to get one again, or in a cluster may have.
func (m *Manager) IsRunning(id string) bool {
	m.mu.RLock()
	running := m.live[id]
	_, suspended := m.suspended[id]
	m.mu.RUnlock()
	switch {
	case running != nil:
		return !running.machine.hasStopped()
	case m.Cluster == nil:
		return suspended
	}
	record, err := m.Find(m.ctx, id)
	return !apierr.Is(err, apierr.NotFound) && record.State != model.Paused
}

// IsInterrupted reports whether a sandbox that ran on this node is halted, saved or on the move, and will go on.
func (m *Manager) IsInterrupted(id string) bool {
	return m.Cluster.CheckLease() != nil || m.findLive(id) == nil && m.IsRunning(id)
}
