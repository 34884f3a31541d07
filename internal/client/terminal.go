package client

import (
	"context"
	"io"

	"connectrpc.com/connect"

	"cubby/internal/proto/processpb"
)

// Terminal is a command on a pseudo-terminal in a sandbox.
type Terminal struct {
	sandbox  *Sandbox
	selector *processpb.ProcessSelector
	stream   *connect.ServerStreamForClient[processpb.StartResponse]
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
	stream, err := s.processes().Start(ctx, connect.NewRequest(&processpb.StartRequest{Process: config, Pty: ptyOf(columns, rows)}))
	if err != nil {
		return nil, s.rpcError(err)
	}
	if !stream.Receive() {
		defer func() { _ = stream.Close() }()
		return nil, s.streamError(stream.Err())
	}
	pid := &processpb.ProcessSelector_Pid{Pid: stream.Msg().GetEvent().GetStart().GetPid()}
	return &Terminal{sandbox: s, selector: &processpb.ProcessSelector{Selector: pid}, stream: stream}, nil
}

// Wait copies the screen's bytes until the command ends. After a lost connection
// it tells lost, as Exec does, and attaches again; what was printed meanwhile is missed.
func (t *Terminal) Wait(ctx context.Context, screen io.Writer, lost func(cause error)) (Exit, error) {
	exit, err := copyEvents(t.sandbox, t.stream, (*processpb.StartResponse).GetEvent, screen, screen)
	if !transient(err) {
		return exit, err
	}
	err = t.sandbox.persist(ctx, lost, func(inTouch func()) error {
		stream, err := t.sandbox.processes().Connect(ctx, connect.NewRequest(&processpb.ConnectRequest{Process: t.selector}))
		if err != nil {
			return err
		}
		exit, err = copyEvents(t.sandbox, stream, func(m *processpb.ConnectResponse) *processpb.ProcessEvent {
			inTouch()
			return m.GetEvent()
		}, screen, screen)
		return err
	})
	return exit, err
}

// Type sends keys.
func (t *Terminal) Type(ctx context.Context, keys []byte) error {
	input := &processpb.ProcessInput{Input: &processpb.ProcessInput_Pty{Pty: keys}}
	_, err := t.sandbox.processes().SendInput(ctx, connect.NewRequest(&processpb.SendInputRequest{Process: t.selector, Input: input}))
	return t.sandbox.rpcError(err)
}

// Resize changes the terminal's size.
func (t *Terminal) Resize(ctx context.Context, columns, rows int) error {
	_, err := t.sandbox.processes().Update(ctx, connect.NewRequest(&processpb.UpdateRequest{Process: t.selector, Pty: ptyOf(columns, rows)}))
	return t.sandbox.rpcError(err)
}

// Kill ends the terminal's command.
func (t *Terminal) Kill(ctx context.Context) error {
	request := &processpb.SendSignalRequest{Process: t.selector, Signal: processpb.Signal_SIGNAL_SIGKILL}
	_, err := t.sandbox.processes().SendSignal(ctx, connect.NewRequest(request))
	return t.sandbox.rpcError(err)
}
