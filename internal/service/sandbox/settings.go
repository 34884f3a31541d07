package sandbox

import (
	"context"
	"time"

	"cubby/internal/model"
	"cubby/internal/util/apierr"
)

func (m *Manager) SetTimeout(ctx context.Context, project, id string, timeout time.Duration) error {
	if _, err := m.lifetime(&timeout); err != nil {
		return err
	}
	return m.change(ctx, project, id, func(record model.Sandbox, running *instance) error {
		if record.State == model.Paused {
			return errPaused(id)
		}
		// Only a later use moves the deadline again.
		record = m.usedAt(record, model.Now())
		record.EndAt = m.deadline(record, timeout)
		return m.update(ctx, record, running)
	})
}

// deadline is that long from now, within the server's and the profile's limits.
func (m *Manager) deadline(record model.Sandbox, timeout time.Duration) time.Time {
	return m.bound(record, model.Now().Add(timeout))
}

func (m *Manager) bound(record model.Sandbox, deadline time.Time) time.Time {
	if last := record.RunningSince.Add(m.config.MaxLifetime); deadline.After(last) {
		deadline = last
	}
	return record.Settings.Trust.Bound(deadline)
}

func (m *Manager) SetRetention(ctx context.Context, project, id string, retention time.Duration) error {
	if err := checkRetention(retention); err != nil {
		return err
	}
	return m.change(ctx, project, id, func(record model.Sandbox, running *instance) error {
		record.Settings.Retention = retention
		return m.update(ctx, record, running)
	})
}

func (m *Manager) SetForbidEmulation(ctx context.Context, project, id string, forbid bool) error {
	return m.change(ctx, project, id, func(record model.Sandbox, running *instance) error {
		record.Settings.Trust.ForbidEmulation = forbid
		return m.update(ctx, record, running)
	})
}

// SetEgress implements Service. The policy holds even if the agent then fails to take the certificates for it.
func (m *Manager) SetEgress(ctx context.Context, project, id string, egress model.Egress) error {
	return m.changeRunning(ctx, project, id, func(running *instance) error {
		record := running.record()
		needsCertificates := len(record.Settings.Network.Rules) == 0 && len(egress.Rules) > 0
		record.Settings.Network.Egress = egress
		if err := m.update(ctx, record, running, infoEvent("network", "Network policy replaced")); err != nil {
			return err
		}
		if err := running.machine.AttachNetwork(record); err != nil || !needsCertificates {
			return err
		}
		err := running.machine.InitAgent(ctx, record)
		return apierr.Explain(err, "the policy is in force, but the sandbox does not trust the gateway's CA")
	})
}
