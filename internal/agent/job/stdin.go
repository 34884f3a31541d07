package job

import (
	"context"
	"errors"

	"connectrpc.com/connect"
	"golang.org/x/sync/semaphore"

	"cubby/internal/agent/rpc"
	"cubby/internal/agent/spawn"
	"cubby/internal/proto/jobpb"
)

// stdin tracks how much input a job has accepted.
type stdin struct {
	// lock guards the other fields. Waiting for it can be cancelled.
	lock     *semaphore.Weighted
	accepted uint64
	closed   bool
}

// WriteStdin writes the part of the data that the job has not yet received, so a retry is safe.
func (s *Service) WriteStdin(ctx context.Context, req *jobpb.WriteStdinRequest) (*jobpb.WriteStdinResponse, error) {
	j, err := s.find(req.GetKey())
	if err != nil {
		return nil, err
	}
	if !j.request.GetStdin() {
		return nil, rpc.Errorf(connect.CodeFailedPrecondition, "job %q was started without stdin", req.GetKey())
	}
	if err := j.stdin.lock.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer j.stdin.lock.Release(1)
	if !j.stdin.closed {
		err = j.stdin.write(ctx, j.process, req)
	}
	return &jobpb.WriteStdinResponse{Offset: j.stdin.accepted, Closed: j.stdin.closed}, err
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
