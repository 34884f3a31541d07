package execute

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"time"

	"connectrpc.com/connect"

	"cubby/internal/host/workdir"
	"cubby/internal/proto/agentapi"
	"cubby/internal/proto/processpb"
	"cubby/internal/proto/rest"
)

const (
	// timeoutExitCode is that of timeout(1).
	timeoutExitCode = 124
	// killTimeout is how long a command may take to die, and to give its last output.
	killTimeout = 10 * time.Second
	// transferTimeout bounds the writing of the files, and the reading of the artifacts.
	transferTimeout = 2 * time.Minute
)

// run is one call at work in a sandbox. All that the guest says is untrusted.
type run struct {
	call
	dir workdir.Dir

	stdout, stderr clip
	answer         rest.ExecuteResponse
}

func (r *run) perform(ctx context.Context) error {
	r.stdout.limit, r.stderr.limit = maxStreamBytes, maxStreamBytes
	answer := &r.answer
	answer.Results = []rest.ExecuteResult{}
	if err := r.writeInputs(ctx); err != nil {
		return err
	}
	work := r.command
	if r.Code != "" {
		work = r.cell
	}
	start := time.Now()
	if err := work(ctx); err != nil || ctx.Err() != nil {
		return cmp.Or(ctx.Err(), err)
	}
	answer.DurationMs = time.Since(start).Milliseconds()
	answer.Stdout, answer.StdoutOmittedBytes = r.stdout.text()
	answer.Stderr, answer.StderrOmittedBytes = r.stderr.text()
	if answer.TimedOut {
		answer.ExitCode = timeoutExitCode
		answer.Error = &rest.ExecuteError{Name: "Timeout", Value: fmt.Sprintf("stopped after %s; timeoutMs allows more", r.timeout)}
	}
	r.readArtifacts(ctx)
	return nil
}

func (r *run) writeInputs(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, transferTimeout)
	defer cancel()
	return r.dir.Write(ctx, r.inputs)
}

func (r *run) command(ctx context.Context) error {
	limited, cancel := context.WithTimeout(ctx, r.timeout)
	defer cancel()
	config := &processpb.ProcessConfig{Cmd: "/bin/bash", Args: []string{"-l", "-c", r.Command}, Envs: r.Envs}
	end, err := r.spawn(limited, config, func(data *processpb.ProcessEvent_DataEvent) {
		r.stdout.add(data.GetStdout())
		r.stderr.add(data.GetStderr())
	})
	if r.answer.TimedOut = limited.Err() != nil && !end.GetExited(); r.answer.TimedOut {
		return nil
	}
	if err != nil {
		return err
	}
	if r.answer.ExitCode = agentapi.ExitCode(end); end.GetError() != "" && end.GetError() != end.GetStatus() {
		// It was stopped for a reason that its exit code cannot tell, such as the memory limit.
		r.answer.Error = &rest.ExecuteError{Name: "Stopped", Value: end.GetError()}
	}
	return nil
}

// spawn runs a program to its end. Ending ctx, which has a deadline, kills it and its children.
func (r *run) spawn(ctx context.Context, config *processpb.ProcessConfig, output func(*processpb.ProcessEvent_DataEvent)) (end *processpb.ProcessEvent_EndEvent, err error) {
	// The guest enforces this later deadline by itself, should the server die.
	deadline, _ := ctx.Deadline()
	watching, cancel := context.WithDeadline(context.WithoutCancel(ctx), deadline.Add(killTimeout))
	defer cancel()
	stream, err := r.dir.Guest.Processes.Start(watching, connect.NewRequest(&processpb.StartRequest{Process: config, Stdin: new(false)}))
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	var spare func() bool
	for end == nil && stream.Receive() {
		event := stream.Msg().GetEvent()
		if start := event.GetStart(); start != nil && spare == nil {
			spare = context.AfterFunc(ctx, func() {
				time.AfterFunc(killTimeout, cancel)
				r.kill(watching, start.GetPid())
			})
		}
		output(event.GetData())
		end = event.GetEnd()
	}
	if spare != nil {
		spare()
	}
	if end == nil {
		return nil, cmp.Or(stream.Err(), io.ErrUnexpectedEOF)
	}
	stream.Receive() // Reading the last frame keeps the connection reusable.
	return end, nil
}

func (r *run) kill(ctx context.Context, pid uint32) {
	// It fails if the command, or the sandbox, has ended anyway.
	_, _ = r.dir.Guest.Processes.SendSignal(ctx, connect.NewRequest(&processpb.SendSignalRequest{
		Process: &processpb.ProcessSelector{Selector: &processpb.ProcessSelector_Pid{Pid: pid}},
		Signal:  processpb.Signal_SIGNAL_SIGKILL,
	}))
}
