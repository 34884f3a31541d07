package job

import (
	"context"
	"errors"

	"connectrpc.com/connect"

	"cubby/internal/agent/rpc"
	"cubby/internal/agent/spawn"
	"cubby/internal/proto/jobpb"
)

// stdin is how far a job's input has come.
type stdin struct {
	// turn guards the rest. It is a channel so that a waiting call can give up.
	turn   chan struct{}
	taken  uint64
	closed bool
}

// WriteStdin feeds a job the part of the data that it does not have yet.
func (s *Service) WriteStdin(ctx context.Context, req *connect.Request[jobpb.WriteStdinRequest]) (*connect.Response[jobpb.WriteStdinResponse], error) {
	j, err := s.find(req.Msg.GetKey())
	if err != nil {
		return nil, err
	}
	if !j.request.GetStdin() {
		return nil, rpc.Errorf(connect.CodeFailedPrecondition, "job %q was started without stdin", req.Msg.GetKey())
	}
	select {
	case j.stdin.turn <- struct{}{}:
		defer func() { <-j.stdin.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if !j.stdin.closed {
		if err := j.stdin.write(ctx, j.process, req.Msg); err != nil {
			return nil, err
		}
	}
	return connect.NewResponse(&jobpb.WriteStdinResponse{Offset: j.stdin.taken, Closed: j.stdin.closed}), nil
}

func (in *stdin) write(ctx context.Context, process *spawn.Process, request *jobpb.WriteStdinRequest) error {
	offset, data := request.GetOffset(), request.GetData()
	if offset > in.taken {
		return rpc.Errorf(connect.CodeOutOfRange, "the job has %d bytes of input, so the next cannot be at %d", in.taken, offset)
	}
	if known := in.taken - offset; known < uint64(len(data)) {
		n, err := process.Write(ctx, data[known:])
		in.taken += uint64(n)
		if in.closed = errors.Is(err, spawn.ErrInputClosed); err != nil && !in.closed {
			return err
		}
	}
	if request.GetClose() {
		in.closed = true
		return process.CloseInput()
	}
	return nil
}
