package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"cubby/internal/host/agentclient"
	"cubby/internal/model"
	"cubby/internal/util/wait"
)

const (
	// templateReadyTimeout is how long a template's service may take to come up.
	templateReadyTimeout = 10 * time.Minute
	// rebootReadyTimeout is shorter, since the owner may have broken the service and still wants the files.
	rebootReadyTimeout = 30 * time.Second
	readyInterval      = 250 * time.Millisecond
)

func hasService(spec model.MachineSpec) bool {
	return spec.StartCmd != "" || spec.ReadyCmd != ""
}

func (m *Manager) launchWithService(ctx context.Context, record model.Sandbox, urgency urgency, output io.Writer) (*machine, error) {
	c, err := m.launch(ctx, record, urgency)
	if err != nil {
		return nil, err
	}
	err = m.pending.run(ctx, func(ctx context.Context) error {
		return c.startService(ctx, record.Spec, templateReadyTimeout, output)
	})
	if err != nil {
		c.destroy()
		return nil, err
	}
	return c, nil
}

// startService runs a blueprint's start command, and waits until its ready command succeeds.
func (c *machine) startService(ctx context.Context, spec model.MachineSpec, timeout time.Duration, output io.Writer) error {
	if !hasService(spec) {
		return nil
	}
	// Without a deadline, so that the service lives on when we stop watching it.
	watching, stopWatching := context.WithCancel(context.WithoutCancel(ctx))
	defer stopWatching()
	return c.whileAlive(ctx, timeout, func(ctx context.Context) error {
		ctx, fail := context.WithCancelCause(ctx)
		defer fail(nil)
		if spec.StartCmd != "" {
			started := make(chan struct{})
			go func() {
				command := agentclient.Command{Text: spec.StartCmd, Env: spec.StartEnv, Output: output, Started: func() { close(started) }}
				if err := c.agent.Run(watching, command); err != nil {
					fail(fmt.Errorf("the start command failed: %w", err))
				}
			}()
			select {
			case <-started:
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
		return c.awaitReady(ctx, agentclient.Command{Text: spec.ReadyCmd, Env: spec.StartEnv, Output: output}, timeout)
	})
}

func (c *machine) awaitReady(ctx context.Context, ready agentclient.Command, timeout time.Duration) error {
	for ready.Text != "" && c.agent.Run(ctx, ready) != nil {
		if wait.For(ctx, readyInterval) == nil {
			continue
		}
		if cause := context.Cause(ctx); !errors.Is(cause, context.DeadlineExceeded) {
			return cause
		}
		return fmt.Errorf("the ready command did not succeed within %s", timeout)
	}
	return nil
}
