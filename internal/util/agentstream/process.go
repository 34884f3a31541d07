// Package agentstream reads the streams of a sandbox's agent: a process's events, a job's log and an interpreter cell's
// output. The server and the clients share it. It does not retry, and all that a stream carries is untrusted.
package agentstream

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"io"

	"connectrpc.com/connect"

	"cubby/internal/proto/processpb"
	"cubby/internal/proto/processpb/processpbconnect"
)

// End says how a process or a job ended.
type End = processpb.ProcessEvent_EndEvent

// ErrNoEnd means that a process's or a job's stream closed with neither an error nor an end event.
var ErrNoEnd = errors.New("the command's output ended before it did")

// Output receives a process's events. Every field is optional. An error from a writer stops the read and is returned as it is.
type Output struct {
	// Started is called at most once, when the process exists.
	Started func(pid uint32)
	// Stdout also receives a terminal's output.
	Stdout, Stderr io.Writer
}

// Run starts a process with no input and reads its events to the end. An empty user means the sandbox's default.
// The agent kills the process at the deadline of ctx; cancelling ctx only stops the read.
func Run(
	ctx context.Context, processes processpbconnect.ProcessClient, config *processpb.ProcessConfig, user string, output Output,
) (*End, error) {
	if user != "" {
		// Only where needed: a server that is called in process would make its own RPCs with this context too.
		var call connect.CallInfo
		ctx, call = connect.NewClientContext(ctx)
		call.RequestHeader().Set("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user+":")))
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := processes.Start(ctx, &processpb.StartRequest{Process: config, Stdin: new(false)})
	if err != nil {
		return nil, err
	}
	defer closeStream(stream, cancel)
	return ReadProcess(stream, (*processpb.StartResponse).GetEvent, output)
}

// ReadProcess reads the events of an open Start or Connect stream to the end. The caller closes the stream.
func ReadProcess[T any](
	stream *connect.ServerStreamForClient[T], eventOf func(*T) *processpb.ProcessEvent, output Output,
) (*End, error) {
	for stream.Receive() {
		event := eventOf(stream.Msg())
		if start := event.GetStart(); start != nil && output.Started != nil {
			output.Started(start.GetPid())
			output.Started = nil
		}
		if err := output.write(event.GetData()); err != nil {
			return nil, err
		}
		if end := event.GetEnd(); end != nil {
			readLastFrame(stream)
			return end, nil
		}
	}
	return nil, cmp.Or(stream.Err(), ErrNoEnd)
}

func (o Output) write(event *processpb.ProcessEvent_DataEvent) error {
	var writer io.Writer
	var data []byte
	switch output := event.GetOutput().(type) {
	case *processpb.ProcessEvent_DataEvent_Stdout:
		writer, data = o.Stdout, output.Stdout
	case *processpb.ProcessEvent_DataEvent_Pty:
		writer, data = o.Stdout, output.Pty
	case *processpb.ProcessEvent_DataEvent_Stderr:
		writer, data = o.Stderr, output.Stderr
	}
	if writer == nil {
		return nil
	}
	_, err := writer.Write(data)
	return err
}

// readLastFrame keeps the connection reusable after an end event.
func readLastFrame[T any](stream *connect.ServerStreamForClient[T]) { stream.Receive() }

// closeStream cancels first, because Close would wait for the rest of an unfinished stream.
func closeStream[T any](stream *connect.ServerStreamForClient[T], cancel context.CancelFunc) {
	cancel()
	_ = stream.Close()
}
