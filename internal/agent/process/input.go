package process

import (
	"context"
	"errors"

	"connectrpc.com/connect"

	"cubby/internal/agent/rpc"
	"cubby/internal/agent/spawn"
	"cubby/internal/proto/processpb"
)

// SendInput writes to a command's input or terminal.
func (s *Service) SendInput(ctx context.Context, req *processpb.SendInputRequest) (*processpb.SendInputResponse, error) {
	process, err := s.findRunning(req.GetProcess())
	if err != nil {
		return nil, err
	}
	return &processpb.SendInputResponse{}, write(ctx, process, req.GetInput())
}

// StreamInput writes each piece of input as it arrives.
func (s *Service) StreamInput(
	ctx context.Context, stream *connect.ClientStream[processpb.StreamInputRequest],
) (*processpb.StreamInputResponse, error) {
	var process *spawn.Process
	for stream.Receive() {
		var err error
		switch event := stream.Msg().GetEvent().(type) {
		case *processpb.StreamInputRequest_Start:
			process, err = s.findRunning(event.Start.GetProcess())
		case *processpb.StreamInputRequest_Data:
			if process == nil {
				return nil, rpc.Invalid("name the process in a start event before sending input")
			}
			err = write(ctx, process, event.Data.GetInput())
		}
		if err != nil {
			return nil, err
		}
	}
	return &processpb.StreamInputResponse{}, stream.Err()
}

func (s *Service) CloseStdin(_ context.Context, req *processpb.CloseStdinRequest) (*processpb.CloseStdinResponse, error) {
	process, err := s.findRunning(req.GetProcess())
	if err != nil {
		return nil, err
	}
	return &processpb.CloseStdinResponse{}, process.CloseInput()
}

func write(ctx context.Context, process *spawn.Process, input *processpb.ProcessInput) error {
	var data []byte
	switch input := input.GetInput().(type) {
	case *processpb.ProcessInput_Stdin:
		if process.IsTerminal() {
			return rpc.Invalid("process %d runs on a terminal: send its input as pty", process.Pid())
		}
		data = input.Stdin
	case *processpb.ProcessInput_Pty:
		if !process.IsTerminal() {
			return rpc.Invalid("process %d has no terminal: send its input as stdin", process.Pid())
		}
		data = input.Pty
	default:
		return rpc.Invalid("the input must be either stdin or pty")
	}
	_, err := process.Write(ctx, data)
	if errors.Is(err, spawn.ErrInputClosed) {
		return connect.NewError(connect.CodeInternal, err)
	}
	return err
}
