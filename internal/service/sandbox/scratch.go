package sandbox

import (
	"context"
	"io"
	"syscall"
	"time"

	"connectrpc.com/connect"

	"cubby/internal/host/agentclient"
	"cubby/internal/host/capacity"
	"cubby/internal/host/runtime"
	"cubby/internal/model"
	"cubby/internal/proto/controlpb"
)

// longestScratch is only a backstop: a build has a deadline of its own.
const longestScratch = 7 * 24 * time.Hour

// Scratch is one command of a build, and the machine that it gets to itself.
type Scratch struct {
	Project  string
	Spec     model.MachineSpec
	Settings model.Settings
	Command  agentclient.Command
	// Background makes it yield the CPU, and the host's last room, to clients.
	Background bool
}

// RunScratch runs a command on a machine that no record names, so that no list
// shows it and a crash leaves it to the janitor. If the command succeeds, what
// it changed is written to changes, as the tar of an overlay's upper layer.
func (m *Manager) RunScratch(ctx context.Context, scratch Scratch, changes io.Writer) error {
	if !m.admitWork() {
		return errStopping
	}
	defer m.workers.Done()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(m.ctx, cancel)()

	record := model.Sandbox{Project: scratch.Project, Source: model.Source{Spec: scratch.Spec}, Settings: scratch.Settings}
	urgency := forClient
	if scratch.Background {
		urgency = forPool
	}
	// Its disk is large and never reserved, since a step that loses writes can just fail.
	c, err := m.launchNeeding(ctx, record, capacity.Need{Size: scratch.Spec.Size}, urgency)
	if err != nil {
		return err
	}
	resume := func() {}
	defer func() { c.destroy(); resume() }()
	c.isScratch = true
	c.inUse.Store(true)
	c.OnMemoryKill(func(groups []int32) { c.killForMemory(ctx, groups, scratch.Spec.Size) })
	err = c.whileAlive(ctx, longestScratch, func(ctx context.Context) error { return c.agent.Run(ctx, scratch.Command) })
	if err != nil {
		return err
	}
	if err = m.saver(ctx, c, &resume)(runtime.SaveTarget{Files: changes}); err == nil && c.HasLostWrites() {
		return explain(syscall.ENOSPC, "some of the step's writes were lost to the host's full disk")
	}
	return err
}

// killForMemory has the agent tell the commands' owners why they die.
func (c *machine) killForMemory(ctx context.Context, groups []int32, size model.Size) {
	ctx, cancel := context.WithTimeout(ctx, tellTimeout)
	defer cancel()
	// If the agent does not answer, they are killed all the same.
	_, _ = c.agent.Control.KillForMemory(ctx, connect.NewRequest(&controlpb.KillForMemoryRequest{
		ProcessGroups: groups,
		LimitBytes:    uint64(size.MemoryBytes()),
	}))
}
