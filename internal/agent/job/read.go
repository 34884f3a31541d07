package job

import (
	"context"

	"connectrpc.com/connect"

	"cubby/internal/agent/rpc"
	"cubby/internal/agent/spawn"
	"cubby/internal/agent/spool"
	"cubby/internal/proto/jobpb"
)

// Read streams a job's log from an offset, followed by its end event.
func (s *Service) Read(ctx context.Context, req *jobpb.ReadRequest, stream *connect.ServerStream[jobpb.ReadResponse]) error {
	j, err := s.find(req.GetKey())
	if err != nil {
		return err
	}
	// Send the headers, so that the client of a silent job knows that it is attached.
	if err := stream.Send(nil); err != nil {
		return err
	}
	sendKeepalive := func() error {
		return stream.Send(&jobpb.ReadResponse{Event: &jobpb.ReadResponse_Keepalive{Keepalive: &jobpb.ReadResponse_KeepAlive{}}})
	}
	_, endAtCall := j.log.Range()
	for offset := req.GetOffset(); ctx.Err() == nil; {
		batch, err := j.log.Read(offset)
		if err != nil {
			return err
		}
		if err := sendBatch(stream, offset, batch); err != nil {
			return err
		}
		offset = batch.Next
		switch {
		case batch.Finished:
			return stream.Send(&jobpb.ReadResponse{Event: &jobpb.ReadResponse_End{End: j.end.Load()}})
		case !req.GetFollow() && offset >= endAtCall:
			return nil
		case batch.Changed != nil:
			if err := rpc.Await(ctx, batch.Changed, sendKeepalive); err != nil {
				return err
			}
		}
	}
	return ctx.Err()
}

func sendBatch(stream *connect.ServerStream[jobpb.ReadResponse], offset uint64, batch spool.Batch) error {
	if batch.Lost > 0 {
		gap := &jobpb.ReadResponse_Gap{Offset: offset, Length: batch.Lost}
		if err := stream.Send(&jobpb.ReadResponse{Event: &jobpb.ReadResponse_Gap_{Gap: gap}}); err != nil {
			return err
		}
	}
	for _, logged := range batch.Chunks {
		chunk := &jobpb.ReadResponse_Chunk{Offset: logged.Offset, Stream: jobpb.Stream_STREAM_STDOUT, Data: logged.Data}
		if spawn.Stream(logged.Stream) == spawn.Stderr {
			chunk.Stream = jobpb.Stream_STREAM_STDERR
		}
		if err := stream.Send(&jobpb.ReadResponse{Event: &jobpb.ReadResponse_Chunk_{Chunk: chunk}}); err != nil {
			return err
		}
	}
	return nil
}
