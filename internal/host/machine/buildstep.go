package machine

import (
	"context"
	"io"
	"syscall"
	"time"

	"cubby/internal/host/agentclient"
	"cubby/internal/host/capacity"
	"cubby/internal/model"
	"cubby/internal/util/apierr"
)

// buildStepTimeout is only a backstop: a build has a deadline of its own.
const buildStepTimeout = 7 * 24 * time.Hour

// BuildStep is one command of a template build, and the machine that it gets to itself.
type BuildStep struct {
	Project  string
	Spec     model.MachineSpec
	Settings model.Settings
	Command  agentclient.Command
	// Background makes the step yield the CPU, and the host's last room, to clients.
	Background bool
}

// RunBuildStep runs a command on a machine that no record names, so no list shows it and a crash leaves only a stray.
// If the command succeeds, its changes are written as the tar of an overlay's upper layer.
func (h *Host) RunBuildStep(ctx context.Context, step BuildStep, changes io.Writer) error {
	record := model.Sandbox{Project: step.Project, Source: model.Source{Spec: step.Spec}, Settings: step.Settings}
	purpose := ForClient
	if step.Background {
		purpose = ForPool
	}
	return h.config.Work.Do(ctx, func(ctx context.Context) error {
		// Its disk is large and never reserved, since a step that loses writes can just fail.
		need := capacity.Need{Size: step.Spec.Size}
		m, err := h.launch(ctx, record, need, purpose, func(m *Machine) error { return m.Init(ctx, record) })
		if err != nil {
			return err
		}
		resume := func() {}
		defer func() { m.Remove(); resume() }()
		m.isBuildStep = true
		m.inUse.Store(true)
		m.OnMemoryKill(func(groups []int32) { m.NotifyOOMKill(ctx, groups, step.Spec.Size) })
		err = m.call(ctx, buildStepTimeout, func(ctx context.Context) error { return m.Agent.Run(ctx, step.Command) })
		if err != nil {
			return err
		}
		resume, err = m.save(ctx, model.SaveTarget{Files: changes})
		if err == nil && m.HasLostWrites() {
			return apierr.Explain(syscall.ENOSPC, "some of the step's writes were lost to the host's full disk")
		}
		return err
	})
}
