package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"cubby/internal/agentclient"
	"cubby/internal/store"
	"cubby/internal/wait"
)

const (
	// templateReadyPatience is how long a template's service may take to come up.
	templateReadyPatience = 10 * time.Minute
	// rebootReadyPatience is shorter, since the owner may have broken the service and still wants the files.
	rebootReadyPatience = 30 * time.Second
	readyInterval       = 250 * time.Millisecond
)

func hasService(blueprint store.Blueprint) bool {
	return blueprint.StartCmd != "" || blueprint.ReadyCmd != ""
}

func (m *Manager) launchWithService(ctx context.Context, record store.Sandbox, urgency urgency, output io.Writer) (*machine, error) {
	return retryAborted(func() (*machine, error) { return m.tryWithService(ctx, record, urgency, output) })
}

func (m *Manager) tryWithService(ctx context.Context, record store.Sandbox, urgency urgency, output io.Writer) (*machine, error) {
	c, err := m.launch(ctx, record, urgency)
	if err != nil {
		return nil, err
	}
	err = m.pending.run(ctx, urgency, func(ctx context.Context) error {
		return c.startService(ctx, record.Blueprint, templateReadyPatience, output)
	})
	if err != nil {
		c.destroy()
		return nil, err
	}
	return c, nil
}

// startService runs a blueprint's start command, and waits until its ready command succeeds.
func (c *machine) startService(ctx context.Context, blueprint store.Blueprint, patience time.Duration, output io.Writer) error {
	if !hasService(blueprint) {
		return nil
	}
	// Without a deadline, so that the service lives on when we stop watching it.
	watching, stopWatching := context.WithCancel(context.WithoutCancel(ctx))
	defer stopWatching()
	return c.whileAlive(ctx, patience, func(ctx context.Context) error {
		ctx, fail := context.WithCancelCause(ctx)
		defer fail(nil)
		if blueprint.StartCmd != "" {
			started := make(chan struct{})
			go func() {
				command := agentclient.Command{Text: blueprint.StartCmd, Env: blueprint.StartEnv, Output: output, Started: func() { close(started) }}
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
		return c.awaitReady(ctx, agentclient.Command{Text: blueprint.ReadyCmd, Env: blueprint.StartEnv, Output: output}, patience)
	})
}

func (c *machine) awaitReady(ctx context.Context, ready agentclient.Command, patience time.Duration) error {
	for ready.Text != "" && c.agent.Run(ctx, ready) != nil {
		if wait.For(ctx, readyInterval) == nil {
			continue
		}
		if cause := context.Cause(ctx); !errors.Is(cause, context.DeadlineExceeded) {
			return cause
		}
		return fmt.Errorf("the ready command did not succeed within %s", patience)
	}
	return nil
}
