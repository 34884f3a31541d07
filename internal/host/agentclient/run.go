package agentclient

import (
	"context"
	"encoding/base64"
	"errors"
	"io"

	"connectrpc.com/connect"

	"cubby/internal/proto/processpb"
)

// Command is shell text for a login shell. Empty fields take the sandbox's defaults.
type Command struct {
	Text      string
	User, Dir string
	Env       map[string]string
	// Output takes stdout and stderr. It may be nil.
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

// Run runs a command to its end. A deadline of ctx kills it; cancelling ctx
// only stops watching it.
func (c *Client) Run(ctx context.Context, command Command) error {
	config := &processpb.ProcessConfig{Cmd: "/bin/bash", Args: []string{"-l", "-c", command.Text}, Envs: command.Env}
	if command.Dir != "" {
		config.Cwd = &command.Dir
	}
	request := connect.NewRequest(&processpb.StartRequest{Process: config, Stdin: new(false)})
	if command.User != "" {
		request.Header().Set("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(command.User+":")))
	}
	stream, err := c.Processes.Start(ctx, request)
	if err != nil {
		return err
	}
	defer stream.Close()
	outcome := errors.New("the command's output ended before it did")
	for stream.Receive() {
		event := stream.Msg().GetEvent()
		if event.GetStart() != nil && command.Started != nil {
			command.Started()
			command.Started = nil
		}
		if data := event.GetData(); data != nil && command.Output != nil {
			if _, err := command.Output.Write(append(data.GetStdout(), data.GetStderr()...)); err != nil {
				return err
			}
		}
		if end := event.GetEnd(); end != nil {
			if outcome = nil; end.GetExitCode() != 0 {
				outcome = &ExitError{Code: int(end.GetExitCode()), Reason: end.GetError()}
			}
		}
	}
	if err := stream.Err(); err != nil {
		return err
	}
	return outcome
}
