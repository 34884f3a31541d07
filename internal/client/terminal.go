package client

import (
	"cmp"
	"context"
	"io"

	"connectrpc.com/connect"

	"cubby/internal/proto/processpb"
	"cubby/internal/util/agentstream"
)

// Terminal is a command on a pseudo-terminal in a sandbox.
type Terminal struct {
	sandbox *Sandbox
	pid     int
	stream  *connect.ServerStreamForClient[processpb.StartResponse]
}

// InteractiveShell is the command that a terminal usually runs.
func InteractiveShell() Command { return Command{Program: loginShell, Args: []string{"-i", "-l"}} }

func ptyOf(columns, rows int) *processpb.PTY {
	return &processpb.PTY{Size: &processpb.PTY_Size{Cols: uint32(columns), Rows: uint32(rows)}}
}

// OpenTerminal starts a command on a terminal. The caller must call Wait.
func (s *Sandbox) OpenTerminal(ctx context.Context, command Command, columns, rows int) (*Terminal, error) {
	config, err := command.config()
	if err != nil {
		return nil, err
	}
	request := &processpb.StartRequest{Process: config, Pty: ptyOf(columns, rows)}
	stream, err := s.processes().Start(ctx, request)
	if err != nil {
		return nil, s.rpcError(err)
	}
	if !stream.Receive() {
		defer stream.Close()
		return nil, s.rpcError(cmp.Or(stream.Err(), agentstream.ErrNoEnd))
	}
	return &Terminal{sandbox: s, pid: int(stream.Msg().GetEvent().GetStart().GetPid()), stream: stream}, nil
}

// Wait copies the terminal's output to screen until the command ends. After a lost connection it calls lost, as Exec
// does, and attaches again; output that was printed meanwhile is missed.
func (t *Terminal) Wait(ctx context.Context, screen io.Writer, lost func(cause error)) (Exit, error) {
	output := agentstream.Output{Stdout: screen, Stderr: screen}
	exit, err := t.sandbox.processResult(agentstream.ReadProcess(t.stream, (*processpb.StartResponse).GetEvent, output))
	_ = t.stream.Close()
	if !transient(err) {
		return exit, err
	}
	err = t.sandbox.retryRPC(ctx, lost, func(connected func()) error {
		stream, err := t.sandbox.processes().Connect(ctx, &processpb.ConnectRequest{Process: byPID(t.pid)})
		if err != nil {
			return err
		}
		defer stream.Close()
		eventOf := func(message *processpb.ConnectResponse) *processpb.ProcessEvent {
			connected()
			return message.GetEvent()
		}
		exit, err = t.sandbox.processResult(agentstream.ReadProcess(stream, eventOf, output))
		return err
	})
	return exit, err
}

// Type sends keys.
func (t *Terminal) Type(ctx context.Context, keys []byte) error {
	input := &processpb.ProcessInput{Input: &processpb.ProcessInput_Pty{Pty: keys}}
	request := &processpb.SendInputRequest{Process: byPID(t.pid), Input: input}
	_, err := callAgent(ctx, t.sandbox, t.sandbox.processes().SendInput, request)
	return err
}

func (t *Terminal) Resize(ctx context.Context, columns, rows int) error {
	request := &processpb.UpdateRequest{Process: byPID(t.pid), Pty: ptyOf(columns, rows)}
	_, err := callAgent(ctx, t.sandbox, t.sandbox.processes().Update, request)
	return err
}

func (t *Terminal) Kill(ctx context.Context) error {
	return t.sandbox.KillProcess(ctx, t.pid)
}
