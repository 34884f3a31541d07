package fake

import (
	"context"
	"errors"
	"syscall"
	"time"

	"connectrpc.com/connect"

	"cubby/internal/proto/jobpb"
)

// jobs serves the agent's Jobs service.
type jobs struct{ machine *Machine }

// change calls apply under the host's lock with the job that has a key.
func (j jobs) change(key string, apply func(*process)) (err error) {
	err = connect.NewError(connect.CodeNotFound, errors.New("no job has that key"))
	j.machine.host.update(func() {
		for _, each := range j.machine.processes {
			switch {
			case each.key != key:
			case each.acknowledged:
				err = connect.NewError(connect.CodeFailedPrecondition, errors.New("the job's end was acknowledged"))
			default:
				apply(each)
				err = nil
			}
		}
	})
	return err
}

func (j jobs) Start(ctx context.Context, r *jobpb.StartRequest) (*jobpb.StartResponse, error) {
	response := new(jobpb.StartResponse)
	err := j.change(r.GetKey(), func(p *process) { response.Pid = p.pid })
	if connect.CodeOf(err) != connect.CodeNotFound {
		return response, err
	}
	p := &process{config: r.GetProcess(), key: r.GetKey()}
	if timeout := r.GetTimeoutMs(); timeout > 0 {
		p.killAt = time.Now().Add(time.Duration(timeout) * time.Millisecond)
	}
	call, _ := connect.CallInfoForHandlerContext(ctx)
	j.machine.spawn(p, call.RequestHeader())
	return &jobpb.StartResponse{Pid: p.pid, Started: true}, nil
}

func (j jobs) Read(ctx context.Context, r *jobpb.ReadRequest, to *connect.ServerStream[jobpb.ReadResponse]) error {
	var job *process
	if err := j.change(r.GetKey(), func(p *process) { job = p }); err != nil {
		return err
	}
	// Sending nil sends the response's header.
	if err := to.Send(nil); err != nil {
		return err
	}
	end, err := j.machine.follow(ctx, job, r.GetOffset(), r.GetFollow(), func(chunk *jobpb.ReadResponse_Chunk) error {
		return to.Send(&jobpb.ReadResponse{Event: &jobpb.ReadResponse_Chunk_{Chunk: chunk}})
	})
	if err != nil || end == nil {
		return err
	}
	return to.Send(&jobpb.ReadResponse{Event: &jobpb.ReadResponse_End{End: end}})
}

// WriteStdin counts the input, and discards it.
func (j jobs) WriteStdin(_ context.Context, r *jobpb.WriteStdinRequest) (*jobpb.WriteStdinResponse, error) {
	response := new(jobpb.WriteStdinResponse)
	err := j.change(r.GetKey(), func(p *process) {
		p.stdinSize = max(p.stdinSize, r.GetOffset()+uint64(len(r.GetData())))
		response.Offset, response.Closed = p.stdinSize, r.GetClose() || p.end != nil
	})
	return response, err
}

func (j jobs) Signal(_ context.Context, r *jobpb.SignalRequest) (*jobpb.SignalResponse, error) {
	err := j.change(r.GetKey(), func(p *process) { p.signal(syscall.Signal(r.GetSignal())) })
	return new(jobpb.SignalResponse), err
}

func (j jobs) Acknowledge(_ context.Context, r *jobpb.AcknowledgeRequest) (*jobpb.AcknowledgeResponse, error) {
	err := j.change(r.GetKey(), func(p *process) { p.acknowledged = r.GetEnd() && p.end != nil })
	if connect.CodeOf(err) == connect.CodeFailedPrecondition {
		err = nil
	}
	return new(jobpb.AcknowledgeResponse), err
}

func (j jobs) List(context.Context, *jobpb.ListRequest) (*jobpb.ListResponse, error) {
	response := new(jobpb.ListResponse)
	j.machine.host.mu.Lock()
	defer j.machine.host.mu.Unlock()
	for _, p := range j.machine.processes {
		if p.key != "" && !p.acknowledged {
			info := &jobpb.JobInfo{Key: p.key, Pid: p.pid, Process: p.config, NextOffset: p.size, End: p.end}
			response.Jobs = append(response.Jobs, info)
		}
	}
	return response, nil
}
