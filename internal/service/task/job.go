package task

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"connectrpc.com/connect"

	"cubby/internal/proto/jobpb"
	"cubby/internal/proto/jobpb/jobpbconnect"
	"cubby/internal/proto/processpb"
	"cubby/internal/storage/db"
	"cubby/internal/util/agentstream"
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

type jobEnd = agentstream.End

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
	_, err := jobs.Start(ctx, &jobpb.StartRequest{
		Key: r.jobKey(r.task.Phase), Process: process,
		// The agent stops the job at the deadline even while no server runs.
		TimeoutMs: uint64((max(time.Until(r.task.Deadline), 0) + timeoutMargin).Milliseconds()),
	})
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
			request := &jobpb.AcknowledgeRequest{Key: key, Offset: offset}
			if _, err := jobs.Acknowledge(ctx, request); err != nil {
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
			events := outputEvents(&next, batch)
			if err := r.commit(db.TaskChange{Task: next, OnlyLog: true}, events...); err != nil {
				return nil, err
			}
		}
		if !more {
			return feed.end, explainLostJob(feed.err)
		}
	}
}

// explainLostJob turns an error which means that the agent no longer has the job, or its output, into a failure.
func explainLostJob(err error) error {
	if lost, ok := errors.AsType[*agentstream.LostOutputError](err); ok {
		return fail(sandboxLost, "the sandbox has lost the command's output from byte %d on", lost.Offset)
	}
	gone := []connect.Code{connect.CodeNotFound, connect.CodeFailedPrecondition, connect.CodeOutOfRange}
	if connect.IsWireError(err) && slices.Contains(gone, connect.CodeOf(err)) {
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
	send := func(chunk *jobpb.ReadResponse_Chunk) error {
		select {
		case feed.chunks <- chunk:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	go func() {
		defer close(feed.chunks)
		request := &jobpb.ReadRequest{Key: key, Offset: offset, Follow: true}
		feed.end, feed.err = agentstream.ReadJob(ctx, jobs, request, agentstream.JobOutput{Chunk: send})
	}()
	return feed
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
			chunks = append(chunks, chunk)
			size += len(chunk.GetData())
			if due == nil {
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
	request := &jobpb.SignalRequest{Key: r.jobKey(r.task.Phase), Signal: sigkill}
	if _, err := jobs.Signal(ctx, request); err != nil {
		return nil, err
	}
	return r.follow(ctx, jobs)
}

// forgetJobs frees this attempt's job logs in a session's sandbox. A failure is harmless.
func (r *run) forgetJobs(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, forgetTimeout)
	defer cancel()
	if agent, _, err := r.dialAgent(ctx); err == nil {
		for _, phase := range []string{cloning, executing} {
			_, _ = agent.Jobs.Acknowledge(ctx, &jobpb.AcknowledgeRequest{Key: r.jobKey(phase), End: true})
		}
	}
}
