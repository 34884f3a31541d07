package sandbox

import (
	"context"
	"errors"

	"cubby/internal/host/egress"
	"cubby/internal/model"
)

// connect puts a machine under a record's network policy.
func (m *Manager) connect(c *machine, record model.Sandbox) (err error) {
	owner := egress.Owner{Project: record.Project, Sandbox: record.ID}
	if c.gate == nil {
		c.gate, err = m.Gateway.Open(c.Link(), owner, record.Settings.Network)
		return err
	}
	return c.gate.Apply(owner, record.Settings.Network)
}

func (c *machine) disconnect() {
	if c.gate != nil {
		c.gate.Close()
	}
}

// unowned is the record of a machine that is no sandbox yet, and so has no policy to go by.
func unowned(source model.Source, offline bool) model.Sandbox {
	return model.Sandbox{Source: source, Settings: model.Settings{Network: model.Network{Egress: model.Egress{Offline: offline}}}}
}

// SetEgress replaces what a running sandbox may reach. The policy holds even if
// its agent then fails to take the certificates for it.
func (m *Manager) SetEgress(ctx context.Context, project, id string, settings model.Egress) error {
	return m.changeRunning(ctx, project, id, func(running *live) error {
		record := running.record()
		needsTrust := len(record.Settings.Network.Rules) == 0 && len(settings.Rules) > 0
		record.Settings.Network.Egress = settings
		if err := m.update(ctx, record, running, info("network", "Network policy replaced")); err != nil {
			return err
		}
		if err := m.connect(running.machine, record); err != nil || !needsTrust {
			return err
		}
		return explain(m.initAgent(ctx, running.machine, record), "the policy is in force, but the sandbox does not trust the gateway's CA")
	})
}

// connectsLate keeps resumed memory off the network until the resume is on record. If it
// never is, another node restores the same memory, and the world must not hear from both.
func (m *Manager) connectsLate(record model.Sandbox) bool {
	return m.Cluster != nil && (record.State == model.Paused || record.State == model.Suspended) && record.Spec.Snapshot.HasMemory()
}

// connectOrReport is for a sandbox that is on record as running, whatever comes of this.
func (m *Manager) connectOrReport(c *machine, record model.Sandbox) {
	if err := m.connect(c, record); err != nil {
		m.report(record, "network_failed", "The sandbox has no network until it is paused and resumed: "+err.Error())
	}
}

// connectAndInit opens a new gate while a restored agent is still waking.
func (m *Manager) connectAndInit(ctx context.Context, c *machine, record model.Sandbox) error {
	if m.connectsLate(record) {
		return m.initAgent(ctx, c, record)
	}
	if c.gate != nil {
		return errors.Join(m.connect(c, record), m.initAgent(ctx, c, record))
	}
	connected := make(chan error, 1)
	go func() { connected <- m.connect(c, record) }()
	return errors.Join(m.initAgent(ctx, c, record), <-connected)
}
