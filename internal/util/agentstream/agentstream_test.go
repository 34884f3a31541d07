package agentstream

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"

	"connectrpc.com/connect"

	"cubby/internal/proto/interpreterapi"
	"cubby/internal/proto/jobpb"
	"cubby/internal/proto/jobpb/jobpbconnect"
	"cubby/internal/proto/processpb"
	"cubby/internal/proto/processpb/processpbconnect"
)

// serve responds to any streaming RPC with the messages. With hang, it then keeps the stream open.
func serve[Request, Response any](t *testing.T, hang bool, messages ...*Response) (*http.Client, string) {
	server := httptest.NewServer(connect.NewServerStreamHandlerSimple("/",
		func(ctx context.Context, _ *Request, stream *connect.ServerStream[Response]) error {
			for _, message := range messages {
				if err := stream.Send(message); err != nil {
					return err
				}
			}
			if hang {
				<-ctx.Done()
			}
			return nil
		}))
	t.Cleanup(server.Close)
	return server.Client(), server.URL
}

func TestRun(t *testing.T) {
	type event = processpb.ProcessEvent
	run := func(hang bool, output Output, events ...*event) (*End, error) {
		var messages []*processpb.StartResponse
		for _, event := range events {
			messages = append(messages, &processpb.StartResponse{Event: event})
		}
		processes := processpbconnect.NewProcessClient(serve[processpb.StartRequest](t, hang, messages...))
		return Run(t.Context(), processes, &processpb.ProcessConfig{}, "", output)
	}
	start := &event{Event: &processpb.ProcessEvent_Start{Start: &processpb.ProcessEvent_StartEvent{Pid: 7}}}
	out := &event{Event: &processpb.ProcessEvent_Data{Data: &processpb.ProcessEvent_DataEvent{
		Output: &processpb.ProcessEvent_DataEvent_Stdout{Stdout: []byte("out")},
	}}}
	errOut := &event{Event: &processpb.ProcessEvent_Data{Data: &processpb.ProcessEvent_DataEvent{
		Output: &processpb.ProcessEvent_DataEvent_Stderr{Stderr: []byte("err")},
	}}}
	exit := &event{Event: &processpb.ProcessEvent_End{End: &End{ExitCode: 3}}}

	var stdout, stderr strings.Builder
	var pids []uint32
	output := Output{Started: func(pid uint32) { pids = append(pids, pid) }, Stdout: &stdout, Stderr: &stderr}
	end, err := run(false, output, start, out, start, errOut, out, exit)
	if got := fmt.Sprintln(end.GetExitCode(), err, pids, &stdout, &stderr); got != "3 <nil> [7] outout err\n" {
		t.Errorf("a whole stream: %s", got)
	}
	if _, err := run(false, Output{}, start, out); !errors.Is(err, ErrNoEnd) {
		t.Errorf("a stream with no end event: %v", err)
	}
	_, closed := io.Pipe()
	_ = closed.Close()
	if _, err := run(true, Output{Stdout: closed}, start, out); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("a writer that fails while the process runs: %v", err)
	}
}

func TestReadJob(t *testing.T) {
	type log = []*jobpb.ReadResponse
	chunk := func(offset uint64, data string) *jobpb.ReadResponse {
		chunk := &jobpb.ReadResponse_Chunk{Offset: offset, Data: []byte(data)}
		return &jobpb.ReadResponse{Event: &jobpb.ReadResponse_Chunk_{Chunk: chunk}}
	}
	gap := &jobpb.ReadResponse{Event: &jobpb.ReadResponse_Gap_{Gap: &jobpb.ReadResponse_Gap{Offset: 5, Length: 4}}}
	end := &jobpb.ReadResponse{Event: &jobpb.ReadResponse_End{End: &End{}}}
	for _, test := range []struct {
		log              log
		follow, allowGap bool
		want             string
	}{
		{log{chunk(5, "ab"), {}, chunk(7, ""), chunk(7, "c"), end}, true, false, "ab;c; true <nil>"},
		{log{chunk(5, "ab")}, false, false, "ab; false <nil>"},
		{log{chunk(5, "ab")}, true, false, "ab; false " + ErrNoEnd.Error()},
		{log{gap, chunk(9, "z"), end}, true, true, "4 lost;z; true <nil>"},
		{log{gap, chunk(9, "z"), end}, true, false, " false the sandbox has lost 4 bytes of the command's output"},
		{log{chunk(5, "a"), chunk(5, "a")}, true, true, "a; false the sandbox sent output from byte 5, not 6"},
	} {
		read, connected := "", false
		output := JobOutput{
			Chunk:     func(chunk *jobpb.ReadResponse_Chunk) error { read += string(chunk.GetData()) + ";"; return nil },
			Connected: func() { connected = true },
		}
		if test.allowGap {
			output.Gap = func(length uint64) error { read += fmt.Sprint(length, " lost;"); return nil }
		}
		jobs := jobpbconnect.NewJobsClient(serve[jobpb.ReadRequest](t, false, test.log...))
		end, err := ReadJob(t.Context(), jobs, &jobpb.ReadRequest{Offset: 5, Follow: test.follow}, output)
		if got := fmt.Sprintf("%s %v %v", read, end != nil, err); got != test.want || !connected {
			t.Errorf("got %q (connected: %v), want %q", got, connected, test.want)
		}
	}
}

func TestReadCell(t *testing.T) {
	const stdout, end = `{"type":"stdout","text":"hi"}` + "\n", `{"type":"end_of_execution"}` + "\n"
	for _, test := range []struct {
		body   io.Reader
		events int
		want   error
	}{
		{strings.NewReader(stdout + end + stdout), 2, nil},
		{strings.NewReader(stdout), 1, io.ErrUnexpectedEOF},
		{strings.NewReader("<html>\n"), 0, ErrNotInterpreter},
		{strings.NewReader(strings.Repeat(" ", 100) + end), 0, ErrEventTooLarge},
		{io.MultiReader(strings.NewReader(stdout+end[:9]), iotest.ErrReader(io.ErrClosedPipe)), 1, io.ErrClosedPipe},
	} {
		events := 0
		err := ReadCell(test.body, 64, func(interpreterapi.Event, int) error { events++; return nil })
		if events != test.events || !errors.Is(err, test.want) {
			t.Errorf("got %d events and %v, want %d and %v", events, err, test.events, test.want)
		}
	}
}
