package task

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"connectrpc.com/connect"

	"cubby/internal/proto/jobpb"
	"cubby/internal/proto/jobpb/jobpbconnect"
	"cubby/internal/proto/processpb"
	"cubby/internal/storage/db"
)

const (
	// A batch of output is stored once it is this old or this large.
	batchTime   = 20 * time.Millisecond
	batchBytes  = 1 << 20
	batchChunks = 4096
	// acknowledgeBytes is well under the least that an agent can spool.
	acknowledgeBytes = 256 << 10

	// timeoutMargin lets the server act on a deadline before the agent does.
	timeoutMargin = time.Second
	forgetTimeout = 5 * time.Second
	sigkill       = 9
)

type jobEnd = processpb.ProcessEvent_EndEvent

// jobKey names the clone or the command of this attempt. The agent runs each key once.
func (r *run) jobKey(phase string) string {
	job := "command"
	if phase == cloning {
		job = "clone"
	}
	return fmt.Sprintf("task/%s/%d/%s", r.task.ID, r.task.Attempt, job)
}

// startJob starts the current phase's job, unless it has been started.
func (r *run) startJob(ctx context.Context, jobs jobpbconnect.JobsClient, process *processpb.ProcessConfig) error {
	_, err := jobs.Start(ctx, connect.NewRequest(&jobpb.StartRequest{
		Key: r.jobKey(r.task.Phase), Process: process,
		// This stops it at the deadline even while no server runs.
		TimeoutMs: uint64((max(time.Until(r.task.Deadline), 0) + timeoutMargin).Milliseconds()),
	}))
	switch {
	case connect.CodeOf(err) == connect.CodeAlreadyExists: // A repeat differs in its timeout.
		return nil
	case connect.IsWireError(err) && ctx.Err() == nil:
		return fail(setupFailed, "the sandbox could not start the command: %v", err)
	}
	return err
}

// follow stores the output of the current phase's job, from where it last stopped to its end.
func (r *run) follow(ctx context.Context, jobs jobpbconnect.JobsClient) (*jobEnd, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	key := r.jobKey(r.task.Phase)
	feed := readJob(ctx, jobs, key, r.task.Log.Offset)
	for acknowledged := uint64(0); ; {
		if offset := r.task.Log.Offset; offset-acknowledged >= acknowledgeBytes {
			if _, err := jobs.Acknowledge(ctx, connect.NewRequest(&jobpb.AcknowledgeRequest{Key: key, Offset: offset})); err != nil {
				return nil, explainLostJob(err)
			}
			acknowledged = offset
		}
		batch, more := feed.batch()
		if len(batch) > 0 {
			if r.task.Log.StoredBytes > r.MaxBytes {
				return nil, fail(outputTooLarge, "the output is over the limit of %d MB (see --task-storage-mb)", r.MaxBytes>>20)
			}
			next := r.task
			events := transcribe(&next, batch)
			if err := r.commit(db.TaskChange{Task: next, OnlyLog: true}, events...); err != nil {
				return nil, err
			}
		}
		if !more {
			return feed.end, explainLostJob(feed.err)
		}
	}
}

func explainLostJob(err error) error {
	if code := connect.CodeOf(err); connect.IsWireError(err) &&
		(code == connect.CodeNotFound || code == connect.CodeFailedPrecondition || code == connect.CodeOutOfRange) {
		return fail(sandboxLost, "the sandbox no longer has the command, as after a reboot or a rollback: %v", err)
	}
	return err
}

// jobFeed is a job's log as it arrives. One of end and err is set before chunks is closed.
type jobFeed struct {
	chunks chan *jobpb.ReadResponse_Chunk
	end    *jobEnd
	err    error
}

func readJob(ctx context.Context, jobs jobpbconnect.JobsClient, key string, offset uint64) *jobFeed {
	feed := &jobFeed{chunks: make(chan *jobpb.ReadResponse_Chunk)}
	go func() {
		defer close(feed.chunks)
		feed.end, feed.err = feed.read(ctx, jobs, key, offset)
	}()
	return feed
}

func (f *jobFeed) read(ctx context.Context, jobs jobpbconnect.JobsClient, key string, offset uint64) (*jobEnd, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := jobs.Read(ctx, connect.NewRequest(&jobpb.ReadRequest{Key: key, Offset: offset, Follow: true}))
	if err != nil {
		return nil, err
	}
	defer func() { cancel(); _ = stream.Close() }()
	for stream.Receive() {
		switch message, chunk := stream.Msg(), stream.Msg().GetChunk(); {
		case message.GetEnd() != nil:
			return message.GetEnd(), nil
		case message.GetGap() != nil || chunk != nil && chunk.GetOffset() != offset:
			return nil, fail(sandboxLost, "the sandbox has lost the command's output from byte %d on", offset)
		case len(chunk.GetData()) > 0:
			offset += uint64(len(chunk.GetData()))
			select {
			case f.chunks <- chunk:
			case <-ctx.Done():
				return nil, ctx.Err()
			}
		}
	}
	return nil, cmp.Or(stream.Err(), errors.New("the command's output ended before it did"))
}

// batch waits for a chunk, and adds those that soon follow it.
func (f *jobFeed) batch() (chunks []*jobpb.ReadResponse_Chunk, more bool) {
	var due <-chan time.Time
	for size := 0; size < batchBytes && len(chunks) < batchChunks; {
		select {
		case chunk, open := <-f.chunks:
			if !open {
				return chunks, false
			}
			if chunks, size = append(chunks, chunk), size+len(chunk.GetData()); due == nil {
				due = time.After(batchTime)
			}
		case <-due:
			return chunks, true
		}
	}
	return chunks, true
}

// killJob ends the current phase's job, and stores the rest of its output.
func (r *run) killJob(ctx context.Context, jobs jobpbconnect.JobsClient) (*jobEnd, error) {
	if _, err := jobs.Signal(ctx, connect.NewRequest(&jobpb.SignalRequest{Key: r.jobKey(r.task.Phase), Signal: sigkill})); err != nil {
		return nil, err
	}
	return r.follow(ctx, jobs)
}

// forgetJobs frees what a session's sandbox keeps of this attempt. What it misses does no harm.
func (r *run) forgetJobs(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, forgetTimeout)
	defer cancel()
	if guest, _, err := r.reach(ctx); err == nil {
		for _, phase := range []string{cloning, executing} {
			_, _ = guest.Jobs.Acknowledge(ctx, connect.NewRequest(&jobpb.AcknowledgeRequest{Key: r.jobKey(phase), End: true}))
		}
	}
}
