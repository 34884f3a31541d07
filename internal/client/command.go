package client

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"unicode/utf8"

	"cubby/internal/proto/agentapi"
	"cubby/internal/proto/processpb"
	"cubby/internal/util/agentstream"
)

const (
	loginShell     = "/bin/bash"
	maxOutputBytes = 16 << 20
)

type Command struct {
	Program string
	Args    []string
	Env     map[string]string
	// Dir is the working directory; empty means the template's.
	Dir string
}

// Shell returns the command that runs text in a login shell.
func Shell(text string) Command {
	return Command{Program: loginShell, Args: []string{"-l", "-c", text}}
}

// Argv returns the command that runs a program with a login shell's environment. No argument is interpreted.
func Argv(argv ...string) Command {
	command := Shell(`exec -- "$@"`)
	command.Args = append(append(command.Args, "bash"), argv...)
	return command
}

func (c Command) config() (*processpb.ProcessConfig, error) {
	texts := append([]string{c.Program, c.Dir}, c.Args...)
	for name, value := range c.Env {
		texts = append(texts, name+"="+value)
	}
	for _, text := range texts {
		if !utf8.ValidString(text) {
			return nil, fmt.Errorf("%q is not UTF-8, which a command must be: "+
				"pass such bytes in a file or on standard input", text)
		}
	}
	config := &processpb.ProcessConfig{Cmd: c.Program, Args: c.Args, Envs: c.Env}
	if c.Dir != "" {
		config.Cwd = &c.Dir
	}
	return config, nil
}

type Exit struct {
	// Code is what a shell would report: the exit code, or 128 plus the signal's number.
	Code int
	// Signaled is true if a signal ended the command.
	Signaled bool
	// Reason describes a failure, such as "exit status 3" or a limit that was hit.
	Reason string
}

func exitOf(end *processpb.ProcessEvent_EndEvent) Exit {
	return Exit{Code: agentapi.ExitCode(end), Signaled: !end.GetExited(), Reason: end.GetError()}
}

// Run runs a command with no input, in one call, as the E2B SDKs do. A deadline
// of ctx kills it. Unlike Exec it fails if the connection is lost.
func (s *Sandbox) Run(ctx context.Context, command Command, stdout, stderr io.Writer) (Exit, error) {
	config, err := command.config()
	if err != nil {
		return Exit{}, err
	}
	return s.processResult(agentstream.Run(ctx, s.processes(), config, "", agentstream.Output{Stdout: stdout, Stderr: stderr}))
}

// processResult converts the outcome of an agentstream reader to this package's types.
func (s *Sandbox) processResult(end *agentstream.End, err error) (Exit, error) {
	if err != nil {
		return Exit{}, s.rpcError(err)
	}
	return exitOf(end), nil
}

// Output is Run for a command that must succeed. It returns up to 16 MiB of standard output.
func (s *Sandbox) Output(ctx context.Context, command Command) (string, error) {
	var stdout, stderr boundedBuffer
	exit, err := s.Run(ctx, command, &stdout, &stderr)
	if err == nil && exit.Code != 0 {
		err = fmt.Errorf("%s: %s", exit.Reason, bytes.TrimSpace(stderr))
	}
	return string(stdout), err
}

type boundedBuffer []byte

func (b *boundedBuffer) Write(p []byte) (int, error) {
	if len(*b)+len(p) > maxOutputBytes {
		return 0, fmt.Errorf("the command wrote more than %d MiB", maxOutputBytes>>20)
	}
	*b = append(*b, p...)
	return len(p), nil
}
