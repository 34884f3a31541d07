package agentstream

import (
	"context"
	"fmt"

	"cubby/internal/proto/jobpb"
	"cubby/internal/proto/jobpb/jobpbconnect"
)

// LostOutputError means that a job's log does not continue at the offset that the reader has reached.
type LostOutputError struct {
	// Offset is the first byte that is missing, and Next is where the log continues.
	Offset, Next uint64
	// Gap is true if the agent reported the loss, and false if it sent a chunk out of order.
	Gap bool
}

func (e *LostOutputError) Error() string {
	if e.Gap {
		return fmt.Sprintf("the sandbox has lost %d bytes of the command's output", e.Next-e.Offset)
	}
	return fmt.Sprintf("the sandbox sent output from byte %d, not %d", e.Next, e.Offset)
}

// JobOutput receives a job's log. An error from a function stops the read and is returned as it is.
type JobOutput struct {
	// Chunk is required. It receives the chunks in order, and none that is empty.
	Chunk func(*jobpb.ReadResponse_Chunk) error
	// Gap receives the length of output that the agent has dropped. If Gap is nil, that is a LostOutputError.
	Gap func(length uint64) error
	// Connected, if set, is called when the agent responds. A quiet job may send no event for a long time.
	Connected func()
}

// ReadJob reads a job's log from the request's offset. Without Follow, it returns a nil End for a job that still runs.
func ReadJob(ctx context.Context, jobs jobpbconnect.JobsClient, request *jobpb.ReadRequest, output JobOutput) (*End, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := jobs.Read(ctx, request)
	if err != nil {
		return nil, err
	}
	defer closeStream(stream, cancel)
	if output.Connected != nil && len(stream.ResponseHeader()) > 0 {
		output.Connected()
	}
	offset := request.GetOffset()
	for stream.Receive() {
		if end := stream.Msg().GetEnd(); end != nil {
			readLastFrame(stream)
			return end, nil
		}
		length, err := output.deliver(stream.Msg(), offset)
		if err != nil {
			return nil, err
		}
		offset += length
	}
	if stream.Err() == nil && request.GetFollow() {
		return nil, ErrNoEnd
	}
	return nil, stream.Err()
}

// deliver passes on the message that is expected at offset, and returns how much of the log it covers.
func (o JobOutput) deliver(message *jobpb.ReadResponse, offset uint64) (uint64, error) {
	gap, chunk := message.GetGap(), message.GetChunk()
	switch {
	case gap != nil && o.Gap != nil:
		return gap.GetLength(), o.Gap(gap.GetLength())
	case gap != nil:
		return 0, &LostOutputError{Offset: offset, Next: offset + gap.GetLength(), Gap: true}
	case chunk != nil && chunk.GetOffset() != offset:
		return 0, &LostOutputError{Offset: offset, Next: chunk.GetOffset()}
	case len(chunk.GetData()) > 0:
		return uint64(len(chunk.GetData())), o.Chunk(chunk)
	}
	return 0, nil
}
