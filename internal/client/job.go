package client

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"syscall"
	"time"

	"cubby/internal/proto/jobpb"
	"cubby/internal/proto/jobpb/jobpbconnect"
	"cubby/internal/util/agentstream"
	"cubby/internal/util/wait"
)

const (
	stdinChunkBytes = 256 << 10
	// acknowledgeInterval batches acknowledgements, so that a chatty command does not cost one RPC for each line.
	acknowledgeInterval = 10 * time.Millisecond
	// cleanUpTimeout bounds the calls that clean up after a job.
	cleanUpTimeout = 5 * time.Second

	sigkill = 9
)

// ExecOptions connects a command to its caller. Every field is optional.
type ExecOptions struct {
	// Stdin may still be in a Read when Exec returns.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Timeout kills the command and its descendants.
	Timeout time.Duration
	// Signals carries Linux signal numbers to the command and its descendants.
	Signals <-chan int
	// Lost is called with the cause when the connection is lost, and with nil when it is restored.
	Lost func(cause error)
}

// Exec runs a command exactly once. It continues across lost connections, pauses and restarts of the server, and
// neither loses nor repeats a byte in either direction. If Exec fails, or ctx ends, it tries to kill the command.
func (s *Sandbox) Exec(ctx context.Context, command Command, options ExecOptions) (Exit, error) {
	config, err := command.config()
	if err != nil {
		return Exit{}, err
	}
	j := &job{sandbox: s, rpc: s.jobs(), key: rand.Text(), options: options, advanced: wait.NewSignal()}
	request := &jobpb.StartRequest{
		Key: j.key, Process: config, Stdin: options.Stdin != nil,
		TimeoutMs: uint64(max(options.Timeout+time.Millisecond-1, 0) / time.Millisecond),
	}
	exit, err := j.run(ctx, request)
	j.release(ctx, err != nil)
	return exit, err
}

// job is the caller's side of one command of the Jobs service.
type job struct {
	sandbox *Sandbox
	rpc     jobpbconnect.JobsClient
	key     string
	options ExecOptions

	delivered atomic.Uint64 // How much of the log the caller has.
	advanced  wait.Signal   // Says that delivered has grown.
}

func (j *job) run(ctx context.Context, request *jobpb.StartRequest) (Exit, error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	err := j.sandbox.retryRPC(ctx, j.options.Lost, func(func()) error {
		_, err := j.rpc.Start(ctx, request)
		return err
	})
	if err != nil {
		return Exit{}, err
	}
	for _, task := range []func(context.Context) error{j.feed, j.acknowledge, j.forwardSignals} {
		go func() {
			if err := task(ctx); err != nil {
				fail(err)
			}
		}()
	}
	var exit Exit
	err = j.sandbox.retryRPC(ctx, j.options.Lost, func(connected func()) (err error) {
		exit, err = j.read(ctx, connected)
		return err
	})
	if err != nil {
		return Exit{}, cmp.Or(context.Cause(ctx), err)
	}
	return exit, nil
}

// read delivers the log from where the last read stopped.
func (j *job) read(ctx context.Context, connected func()) (Exit, error) {
	request := &jobpb.ReadRequest{Key: j.key, Offset: j.delivered.Load(), Follow: true}
	output := agentstream.JobOutput{Chunk: j.deliver, Connected: connected}
	return j.sandbox.processResult(agentstream.ReadJob(ctx, j.rpc, request, output))
}

func (j *job) deliver(chunk *jobpb.ReadResponse_Chunk) error {
	w := j.options.Stdout
	if chunk.GetStream() == jobpb.Stream_STREAM_STDERR {
		w = j.options.Stderr
	}
	if w != nil {
		if _, err := w.Write(chunk.GetData()); err != nil {
			return err
		}
	}
	j.delivered.Add(uint64(len(chunk.GetData())))
	j.advanced.Notify()
	return nil
}

// acknowledge lets the agent free delivered output. Without it the log would fill, and the command would block.
func (j *job) acknowledge(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-j.advanced:
		}
		if err := wait.For(ctx, acknowledgeInterval); err != nil {
			return err
		}
		request := &jobpb.AcknowledgeRequest{Key: j.key, Offset: j.delivered.Load()}
		if _, err := retryAgent(ctx, j.sandbox, j.rpc.Acknowledge, request); err != nil {
			return err
		}
	}
}

// feed sends standard input, and repeats each piece until the job has accepted it.
func (j *job) feed(ctx context.Context) error {
	if j.options.Stdin == nil {
		return nil
	}
	buffer := make([]byte, stdinChunkBytes)
	for offset := uint64(0); ; {
		n, err := j.options.Stdin.Read(buffer)
		// nohup says "no input" with a descriptor that cannot be read.
		last := errors.Is(err, io.EOF) || errors.Is(err, syscall.EBADF)
		if err != nil && !last {
			return fmt.Errorf("read the command's input: %w", err)
		}
		for data := buffer[:n]; len(data) > 0 || last; {
			request := &jobpb.WriteStdinRequest{Key: j.key, Offset: offset, Data: data, Close: last}
			taken, err := retryAgent(ctx, j.sandbox, j.rpc.WriteStdin, request)
			if err != nil || taken.GetClosed() {
				return err
			}
			step := taken.GetOffset() - offset
			if step > uint64(len(data)) {
				return fmt.Errorf("the sandbox claims to have %d bytes of input, not %d", taken.GetOffset(), offset)
			}
			data, offset = data[step:], offset+step
		}
	}
}

func (j *job) forwardSignals(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case number := <-j.options.Signals:
			request := &jobpb.SignalRequest{Key: j.key, Signal: int32(number)}
			if _, err := retryAgent(ctx, j.sandbox, j.rpc.Signal, request); err != nil {
				return err
			}
		}
	}
}

// release makes the agent forget the job. It is best effort: a job that remains is freed with the sandbox.
func (j *job) release(ctx context.Context, kill bool) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTimeout)
	defer cancel()
	if kill {
		if j.sandbox.KillJob(ctx, j.key) != nil {
			return
		}
		// Only a job that has ended can be forgotten.
		j.options.Stdout, j.options.Stderr = nil, nil
		_, _ = j.read(ctx, func() {})
	}
	request := &jobpb.AcknowledgeRequest{Key: j.key, Offset: j.delivered.Load(), End: true}
	_, _ = j.rpc.Acknowledge(ctx, request)
}
