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

	"connectrpc.com/connect"

	"cubby/internal/proto/jobpb"
	"cubby/internal/proto/jobpb/jobpbconnect"
	"cubby/internal/util/wait"
)

const (
	stdinChunkBytes = 256 << 10
	// acknowledgeEvery spares a chatty command one call for each line.
	acknowledgeEvery = 10 * time.Millisecond
	// farewell bounds the calls that tidy up after a job.
	farewell = 5 * time.Second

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
	// Lost is told when contact is lost, and with nil when it is back.
	Lost func(cause error)
}

// Exec runs a command exactly once. It carries on across lost connections,
// pauses and restarts of the server, and neither loses nor repeats a byte in
// either direction. If Exec fails, or ctx ends, it tries to kill the command.
func (s *Sandbox) Exec(ctx context.Context, command Command, options ExecOptions) (Exit, error) {
	config, err := command.config()
	if err != nil {
		return Exit{}, err
	}
	j := &job{sandbox: s, rpc: s.jobs(), key: rand.Text(), options: options, advanced: make(chan struct{}, 1)}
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
	advanced  chan struct{} // Says that delivered has grown.
}

func (j *job) run(ctx context.Context, request *jobpb.StartRequest) (Exit, error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	err := j.sandbox.persist(ctx, j.options.Lost, func(func()) error {
		_, err := j.rpc.Start(ctx, connect.NewRequest(request))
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
	err = j.sandbox.persist(ctx, j.options.Lost, func(inTouch func()) (err error) {
		exit, err = j.read(ctx, inTouch)
		return err
	})
	if err != nil {
		return Exit{}, cmp.Or(context.Cause(ctx), err)
	}
	return exit, nil
}

// read delivers the log from where the last read stopped.
func (j *job) read(ctx context.Context, inTouch func()) (Exit, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := j.rpc.Read(ctx, connect.NewRequest(&jobpb.ReadRequest{Key: j.key, Offset: j.delivered.Load(), Follow: true}))
	if err != nil {
		return Exit{}, err
	}
	defer func() { cancel(); _ = stream.Close() }()
	// A quiet command sends no event, so the answer's header has to show that contact is back.
	if len(stream.ResponseHeader()) > 0 {
		inTouch()
	}
	for stream.Receive() {
		switch event := stream.Msg().GetEvent().(type) {
		case *jobpb.ReadResponse_Chunk_:
			if err := j.deliver(event.Chunk); err != nil {
				return Exit{}, err
			}
		case *jobpb.ReadResponse_Gap_:
			return Exit{}, fmt.Errorf("the sandbox has lost %d bytes of the command's output", event.Gap.GetLength())
		case *jobpb.ReadResponse_End:
			stream.Receive() // Reading the last frame keeps the connection reusable.
			return exitOf(event.End), nil
		}
	}
	return Exit{}, j.sandbox.streamError(stream.Err())
}

func (j *job) deliver(chunk *jobpb.ReadResponse_Chunk) error {
	if want := j.delivered.Load(); chunk.GetOffset() != want {
		return fmt.Errorf("the sandbox sent output from byte %d, not %d", chunk.GetOffset(), want)
	}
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
	select {
	case j.advanced <- struct{}{}:
	default:
	}
	return nil
}

// acknowledge frees delivered output, without which the command would soon wait.
func (j *job) acknowledge(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-j.advanced:
		}
		if err := wait.For(ctx, acknowledgeEvery); err != nil {
			return err
		}
		err := j.sandbox.persist(ctx, nil, func(func()) error {
			_, err := j.rpc.Acknowledge(ctx, connect.NewRequest(&jobpb.AcknowledgeRequest{Key: j.key, Offset: j.delivered.Load()}))
			return err
		})
		if err != nil {
			return err
		}
	}
}

// feed sends the input, each piece until the job has taken it.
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
			var taken *jobpb.WriteStdinResponse
			err := j.sandbox.persist(ctx, nil, func(func()) error {
				resp, err := j.rpc.WriteStdin(ctx, connect.NewRequest(&jobpb.WriteStdinRequest{Key: j.key, Offset: offset, Data: data, Close: last}))
				if err == nil {
					taken = resp.Msg
				}
				return err
			})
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
			if err := j.sandbox.persist(ctx, nil, func(func()) error { return j.signal(ctx, number) }); err != nil {
				return err
			}
		}
	}
}

func (j *job) signal(ctx context.Context, number int) error {
	_, err := j.rpc.Signal(ctx, connect.NewRequest(&jobpb.SignalRequest{Key: j.key, Signal: int32(number)}))
	return err
}

// release has the agent forget the job. It is a courtesy: what it misses goes with the sandbox.
func (j *job) release(ctx context.Context, kill bool) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), farewell)
	defer cancel()
	if kill {
		if j.signal(ctx, sigkill) != nil {
			return
		}
		// Only a job that has ended can be forgotten.
		j.options.Stdout, j.options.Stderr = nil, nil
		_, _ = j.read(ctx, func() {})
	}
	_, _ = j.rpc.Acknowledge(ctx, connect.NewRequest(&jobpb.AcknowledgeRequest{Key: j.key, Offset: j.delivered.Load(), End: true}))
}
