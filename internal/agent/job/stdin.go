package job

import (
	"context"
	"errors"

	"connectrpc.com/connect"

	"cubby/internal/agent/rpc"
	"cubby/internal/agent/spawn"
	"cubby/internal/proto/jobpb"
)

// stdin tracks how much input a job has accepted.
type stdin struct {
	// lock guards the other fields. It is a channel so that waiting can be cancelled.
	lock     chan struct{}
	accepted uint64
	closed   bool
}

// WriteStdin writes the part of the data that the job has not yet received, so a retry is safe.
func (s *Service) WriteStdin(
	ctx context.Context, req *connect.Request[jobpb.WriteStdinRequest],
) (*connect.Response[jobpb.WriteStdinResponse], error) {
	j, err := s.find(req.Msg.GetKey())
	if err != nil {
		return nil, err
	}
	if !j.request.GetStdin() {
		return nil, rpc.Errorf(connect.CodeFailedPrecondition, "job %q was started without stdin", req.Msg.GetKey())
	}
	select {
	case j.stdin.lock <- struct{}{}:
		defer func() { <-j.stdin.lock }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if !j.stdin.closed {
		if err := j.stdin.write(ctx, j.process, req.Msg); err != nil {
			return nil, err
		}
	}
	return connect.NewResponse(&jobpb.WriteStdinResponse{Offset: j.stdin.accepted, Closed: j.stdin.closed}), nil
}

func (in *stdin) write(ctx context.Context, process *spawn.Process, request *jobpb.WriteStdinRequest) error {
	offset, data := request.GetOffset(), request.GetData()
	if offset > in.accepted {
		return rpc.Errorf(connect.CodeOutOfRange,
			"the job has %d bytes of input, so the next cannot be at %d", in.accepted, offset)
	}
	if known := in.accepted - offset; known < uint64(len(data)) {
		n, err := process.Write(ctx, data[known:])
		in.accepted += uint64(n)
		in.closed = errors.Is(err, spawn.ErrInputClosed)
		if err != nil && !in.closed {
			return err
		}
	}
	if request.GetClose() {
		in.closed = true
		return process.CloseInput()
	}
	return nil
}
