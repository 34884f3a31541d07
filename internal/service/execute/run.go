package execute

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"cubby/internal/host/workdir"
	"cubby/internal/proto/agentapi"
	"cubby/internal/proto/processpb"
	"cubby/internal/proto/rest"
	"cubby/internal/service/command"
	"cubby/internal/util/agentstream"
	"cubby/internal/util/textcut"
)

const (
	// timeoutExitCode is that of timeout(1).
	timeoutExitCode = 124
	// killTimeout is how long a killed command may take to exit and send its last output.
	killTimeout = 10 * time.Second
	// transferTimeout bounds the writing of the files, and the reading of the artifacts.
	transferTimeout = 2 * time.Minute
)

// run is one call in progress in a sandbox. Everything that the agent sends is untrusted.
type run struct {
	call
	dir workdir.Dir

	stdout, stderr textcut.HeadTail
	response       rest.ExecuteResponse
}

func (r *run) perform(ctx context.Context) error {
	r.stdout.Limit, r.stderr.Limit = maxStreamBytes, maxStreamBytes
	response := &r.response
	response.Results = []rest.ExecuteResult{}
	writing, cancel := context.WithTimeout(ctx, transferTimeout)
	defer cancel()
	if err := r.dir.Write(writing, r.inputs); err != nil {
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
	response.DurationMs = time.Since(start).Milliseconds()
	response.Stdout, response.StdoutOmittedBytes = streamText(&r.stdout)
	response.Stderr, response.StderrOmittedBytes = streamText(&r.stderr)
	if response.TimedOut {
		response.ExitCode = timeoutExitCode
		response.Error = &rest.ExecuteError{
			Name: "Timeout", Value: fmt.Sprintf("stopped after %s; timeoutMs allows more", r.timeout),
		}
	}
	r.readArtifacts(ctx)
	return nil
}

func (r *run) command(ctx context.Context) error {
	limited, cancel := context.WithTimeout(ctx, r.timeout)
	defer cancel()
	end, err := r.spawn(limited, command.Process(r.Command, r.Envs))
	if limited.Err() != nil && !end.GetExited() {
		r.response.TimedOut = true
		return nil
	}
	if err != nil {
		return err
	}
	r.response.ExitCode = agentapi.ExitCode(end)
	if end.GetError() != "" && end.GetError() != end.GetStatus() {
		// It was stopped for a reason that its exit code cannot tell, such as the memory limit.
		r.response.Error = &rest.ExecuteError{Name: "Stopped", Value: end.GetError()}
	}
	return nil
}

// spawn runs a program to its end. Ending ctx, which has a deadline, kills it and its children.
func (r *run) spawn(ctx context.Context, config *processpb.ProcessConfig) (*agentstream.End, error) {
	// The agent enforces this later deadline by itself, in case the server dies.
	deadline, _ := ctx.Deadline()
	watching, cancel := context.WithDeadline(context.WithoutCancel(ctx), deadline.Add(killTimeout))
	defer cancel()
	disarm := func() bool { return false }
	defer func() { disarm() }()
	return agentstream.Run(watching, r.dir.Agent.Processes, config, "", agentstream.Output{
		Stdout: &r.stdout,
		Stderr: &r.stderr,
		Started: func(pid uint32) {
			disarm = context.AfterFunc(ctx, func() {
				time.AfterFunc(killTimeout, cancel)
				r.kill(watching, pid)
			})
		},
	})
}

func (r *run) kill(ctx context.Context, pid uint32) {
	// The signal fails only if the command, or the sandbox, has ended anyway.
	_, _ = r.dir.Agent.Processes.SendSignal(ctx, &processpb.SendSignalRequest{
		Process: &processpb.ProcessSelector{Selector: &processpb.ProcessSelector_Pid{Pid: pid}},
		Signal:  processpb.Signal_SIGNAL_SIGKILL,
	})
}

// maxStreamBytes is how much is kept of stdout, and of stderr.
const maxStreamBytes = 1 << 20

// streamText returns what is kept of a stream, with a marker in place of the omitted bytes.
func streamText(stream *textcut.HeadTail) (text string, omitted int64) {
	head, tail, omitted := stream.Parts()
	if !stream.Truncated() {
		return string(head) + string(tail), 0
	}
	return fmt.Sprintf("%s\n[%d bytes omitted]\n%s", head, omitted, tail), omitted
}
