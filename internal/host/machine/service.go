package machine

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

// LaunchWithService is Launch for a fresh boot that is of no use unless the template's service comes up.
// Output takes what the start and ready commands print.
func (h *Host) LaunchWithService(ctx context.Context, record model.Sandbox, purpose Purpose, output io.Writer) (*Machine, error) {
	const readyTimeout = 10 * time.Minute
	return h.launch(ctx, record, h.need(record.Spec), purpose, func(m *Machine) error {
		if err := m.Init(ctx, record); err != nil {
			return err
		}
		return h.pending.run(ctx, purpose, func(ctx context.Context) error {
			return m.StartService(ctx, record.Spec, readyTimeout, output)
		})
	})
}

// StartService runs a spec's start command, and waits until its ready command succeeds.
func (m *Machine) StartService(ctx context.Context, spec model.MachineSpec, timeout time.Duration, output io.Writer) error {
	if !spec.HasService() {
		return nil
	}
	// The agent would kill the service at a deadline, so the stream that watches it has none.
	watching, stopWatching := context.WithCancel(context.WithoutCancel(ctx))
	defer stopWatching()
	return m.call(ctx, timeout, func(ctx context.Context) error {
		ctx, fail := context.WithCancelCause(ctx)
		defer fail(nil)
		if spec.StartCmd != "" {
			started := make(chan struct{})
			command := agentclient.Command{Text: spec.StartCmd, Env: spec.StartEnv, Output: output}
			command.Started = func() { close(started) }
			go func() {
				if err := m.Agent.Run(watching, command); err != nil {
					fail(fmt.Errorf("the start command failed: %w", err))
				}
			}()
			select {
			case <-started:
			case <-ctx.Done():
				return context.Cause(ctx)
			}
		}
		if spec.ReadyCmd == "" {
			return nil
		}
		ready := agentclient.Command{Text: spec.ReadyCmd, Env: spec.StartEnv, Output: output}
		poll := wait.Backoff{Min: 250 * time.Millisecond}
		if wait.Retry(ctx, poll, wait.Always, func() error { return m.Agent.Run(ctx, ready) }) == nil {
			return nil
		}
		if cause := context.Cause(ctx); !errors.Is(cause, context.DeadlineExceeded) {
			return cause
		}
		return fmt.Errorf("the ready command did not succeed within %s", timeout)
	})
}
