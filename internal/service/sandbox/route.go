package sandbox

import (
	"cmp"
	"context"

	"cubby/internal/host/agentclient"
	"cubby/internal/host/capacity"
	"cubby/internal/model"
	"cubby/internal/util/apierr"
)

func (m *Manager) Agent(ctx context.Context, record model.Sandbox) (*agentclient.Client, error) {
	return m.Enter(ctx, record, true)
}

// Enter returns the agent of a sandbox on this host for a request whose tokens have been checked, or an
// apierr.NotOwnerError. It waits out a pause under way. With wake, it resumes a sandbox that wakes on traffic.
func (m *Manager) Enter(ctx context.Context, record model.Sandbox, wake bool) (*agentclient.Client, error) {
	if err := cmp.Or(m.node.CheckLease(), m.checkOwner(record)); err != nil {
		return nil, err
	}
	m.config.Pools.NoteRequest()
	running := m.instance(record.ID)
	if running != nil {
		running.activity.track(ctx)
	}
	if running != nil && !running.leaving.Load() && !running.machine.HasStopped() && m.instance(record.ID) == running {
		return running.machine.Agent, nil
	}
	change := m.change
	if wake {
		change = m.changeWhenThereIsRoom
	}
	err := change(ctx, record.Project, record.ID, func(record model.Sandbox, _ *instance) (err error) {
		if running, err = m.wake(ctx, record, wake); err == nil {
			running.activity.track(ctx)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return running.machine.Agent, nil
}

// EnterMachine is Enter for another node's request. It returns nil unless the sandbox still runs on that very machine.
func (m *Manager) EnterMachine(ctx context.Context, id, machineID string) *agentclient.Client {
	running := m.instance(id)
	if running == nil || running.machine.ID != machineID || m.node.CheckLease() != nil {
		return nil
	}
	m.config.Pools.NoteRequest()
	running.activity.track(ctx)
	return running.machine.Agent
}

// Wake resumes a sandbox as traffic would, and returns its record, which names the machine for EnterMachine.
func (m *Manager) Wake(ctx context.Context, project, id string) (woken model.Sandbox, err error) {
	err = m.changeWhenThereIsRoom(ctx, project, id, func(record model.Sandbox, _ *instance) error {
		running, err := m.wake(ctx, record, true)
		if err == nil {
			running.activity.request.mark()
			woken = running.record()
		}
		return err
	})
	return woken, err
}

// wake needs the sandbox's lock. Without forTraffic, a paused sandbox stays paused and one that waits for room
// displaces no other.
func (m *Manager) wake(ctx context.Context, record model.Sandbox, forTraffic bool) (*instance, error) {
	record, err := m.applyDeadline(ctx, record)
	switch {
	case err != nil:
	case record.State == model.Suspended && (forTraffic || record.Asleep):
		err = m.unsuspend(ctx, record, capacity.ForTraffic)
	case record.State == model.Suspended:
		err = m.unsuspend(ctx, record, capacity.ForBackgroundResume)
	case forTraffic && record.Wakes():
		timeout := min(max(record.Settings.Lifetime, minWakeLifetime), m.config.MaxLifetime)
		_, err = m.resumePaused(ctx, record, timeout, false, record.Spec.Size)
	}
	running := m.instance(record.ID)
	switch {
	case err != nil:
		return nil, err
	case running == nil:
		return nil, apierr.New(apierr.NotFound, "a running sandbox %s was not found: it is paused; %s", record.ID, howToResume)
	case running.machine.HasStopped():
		return nil, NotFound(record.ID)
	}
	return running, nil
}
