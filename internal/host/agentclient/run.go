package agentclient

import (
	"context"
	"io"

	"cubby/internal/proto/processpb"
	"cubby/internal/util/agentstream"
)

// Command is shell text for a login shell. Empty fields take the sandbox's defaults.
type Command struct {
	Text      string
	User, Dir string
	Env       map[string]string
	// Output receives stdout and stderr. It may be nil.
	Output io.Writer
	// Started is called once the process exists. It may be nil.
	Started func()
}

// ExitError says that a command ran and failed.
type ExitError struct {
	Code   int
	Reason string
}

func (e *ExitError) Error() string { return e.Reason }

// Run runs a command to its end. The agent kills the command at the deadline of ctx; cancelling ctx only stops the read.
func (c *Client) Run(ctx context.Context, command Command) error {
	config := &processpb.ProcessConfig{Cmd: "/bin/bash", Args: []string{"-l", "-c", command.Text}, Envs: command.Env}
	if command.Dir != "" {
		config.Cwd = &command.Dir
	}
	output := agentstream.Output{Stdout: command.Output, Stderr: command.Output}
	if command.Started != nil {
		output.Started = func(uint32) { command.Started() }
	}
	end, err := agentstream.Run(ctx, c.Processes, config, command.User, output)
	if err == nil && end.GetExitCode() != 0 {
		return &ExitError{Code: int(end.GetExitCode()), Reason: end.GetError()}
	}
	return err
}
