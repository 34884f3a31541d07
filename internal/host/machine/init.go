package machine

import (
	"context"
	"errors"
	"maps"

	"cubby/internal/host/runtime"
	"cubby/internal/model"
	"cubby/internal/proto/controlpb"
	"cubby/internal/util/metrics"
)

// Init gives a machine all that sets one sandbox apart from the others of its template: volumes, network policy
// and variables. It is the whole cost of a create from a pool.
func (m *Machine) Init(ctx context.Context, record model.Sandbox) error {
	defer metrics.Phase("init")()
	// A pooled machine was started before anyone knew of this restriction.
	if m.IsEmulated() && record.Settings.Trust.ForbidEmulation {
		return runtime.ErrEmulated
	}
	if err := m.mountVolumes(ctx, record); err != nil {
		return err
	}
	switch {
	case record.Node != "" && record.State.IsSaved() && record.Spec.Snapshot.HasMemory():
		// In a cluster, resumed memory gets its network only once the resume is committed. If the commit
		// fails, another node restores the same memory, and outside hosts must not hear from both.
		return m.InitAgent(ctx, record)
	case m.HasNetwork():
		return errors.Join(m.AttachNetwork(record), m.InitAgent(ctx, record))
	}
	// Opening the proxy overlaps with the time that a restored agent needs to wake.
	attached := make(chan error, 1)
	go func() { attached <- m.AttachNetwork(record) }()
	return errors.Join(m.InitAgent(ctx, record), <-attached)
}

// InitAgent sends the agent a sandbox's variables, defaults and certificates.
func (m *Machine) InitAgent(ctx context.Context, record model.Sandbox) error {
	network := m.host.config.Gateway.GuestConfig(record.Settings.Network)
	env := map[string]string{"E2B_SANDBOX": "true", "E2B_SANDBOX_ID": record.ID, "E2B_TEMPLATE_ID": record.TemplateID}
	maps.Copy(env, network.Over(record.Spec.Env))
	maps.Copy(env, record.Settings.Env)
	request := &controlpb.InitRequest{
		Env:            env,
		DefaultUser:    record.Spec.User,
		DefaultWorkdir: record.Spec.Workdir,
		MaxProcesses:   uint32(m.host.config.MaxProcesses),
		Restored:       m.staleConnections,
		Certificates:   network.Certificates,
		NetworkFiles:   network.Files,
	}
	m.staleConnections = false
	return m.call(ctx, agentTimeout, func(ctx context.Context) error {
		_, err := m.Agent.Control.Init(ctx, request)
		return err
	})
}
