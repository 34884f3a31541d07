//go:build privileged

package agent

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"connectrpc.com/connect"

	"cubby/internal/proto/controlpb"
	"cubby/internal/proto/jobpb"
	"cubby/internal/proto/processpb"
)

type jobLog struct {
	text, stderr strings.Builder
	lost, next   uint64
	end          *processpb.ProcessEvent_EndEvent
}

func (a *testAgent) readJob(request *jobpb.ReadRequest, afterEach func(next uint64)) *jobLog {
	a.Helper()
	ctx, cancel := context.WithTimeout(a.Context(), timeout)
	defer cancel()
	stream, err := a.jobs.Read(ctx, request)
	a.ok(err)
	log := &jobLog{next: request.GetOffset()}
	for stream.Receive() {
		chunk, gap := stream.Msg().GetChunk(), stream.Msg().GetGap()
		log.end = stream.Msg().GetEnd()
		if log.end == nil {
			a.equal(chunk.GetOffset()+gap.GetOffset(), log.next)
		}
		log.text.Write(chunk.GetData())
		if chunk.GetStream() == jobpb.Stream_STREAM_STDERR {
			log.stderr.Write(chunk.GetData())
		}
		log.lost += gap.GetLength()
		log.next += gap.GetLength() + uint64(len(chunk.GetData()))
		if afterEach != nil {
			afterEach(log.next)
		}
	}
	a.ok(stream.Err(), stream.Close())
	return log
}

func (a *testAgent) followJob(key string) *jobLog {
	a.Helper()
	return a.readJob(&jobpb.ReadRequest{Key: key, Follow: true}, nil)
}

func (a *testAgent) onlyJob() *jobpb.JobInfo {
	return must(a, a.jobs.List, &jobpb.ListRequest{}).GetJobs()[0]
}

func TestJobRunsOnceForItsKey(t *testing.T) {
	a := startAgent(t)
	start := &jobpb.StartRequest{Key: "k", Process: bash("echo ran >> runs; echo oops >&2; exit 4")}
	first, second := must(a, a.jobs.Start, start), must(a, a.jobs.Start, start)
	a.equal([]any{first.GetStarted(), second.GetStarted(), second.GetPid()}, []any{true, false, first.GetPid()})
	failsWith(a, connect.CodeAlreadyExists, a.jobs.Start, &jobpb.StartRequest{Key: "k", Process: bash("other")})
	failsWith(a, connect.CodeInvalidArgument, a.jobs.Start, &jobpb.StartRequest{Process: bash("true")})

	log := a.followJob("k")
	a.equal([]any{log.stderr.String(), log.end.GetExitCode()}, []any{"oops\n", 4})
	a.equal(a.readJob(&jobpb.ReadRequest{Key: "k", Offset: 2}, nil).text.String(), "ps\n")
	failsWith(a, connect.CodeOutOfRange, a.jobs.Acknowledge, &jobpb.AcknowledgeRequest{Key: "k", Offset: 6})
	must(a, a.jobs.Acknowledge, &jobpb.AcknowledgeRequest{Key: "k", Offset: 3})
	log = a.followJob("k")
	a.equal([]any{log.lost, log.text.String()}, []any{3, "s\n"})

	for range 2 {
		must(a, a.jobs.Acknowledge, &jobpb.AcknowledgeRequest{Key: "k", End: true})
	}
	failsWith(a, connect.CodeFailedPrecondition, a.jobs.Start, start)
	failsWith(a, connect.CodeNotFound, a.jobs.Signal, &jobpb.SignalRequest{Key: "unknown", Signal: 9})
	a.equal([]any{a.get("runs"), len(must(a, a.jobs.List, &jobpb.ListRequest{}).GetJobs())}, []any{"ran\n", 0})
}

func TestJobInputIsIdempotent(t *testing.T) {
	a := startAgent(t)
	must(a, a.jobs.Start, &jobpb.StartRequest{Key: "k", Process: bash("cat"), Stdin: true})
	for range 2 {
		must(a, a.jobs.WriteStdin, &jobpb.WriteStdinRequest{Key: "k", Data: []byte("abc")})
	}
	failsWith(a, connect.CodeOutOfRange, a.jobs.WriteStdin, &jobpb.WriteStdinRequest{Key: "k", Offset: 4, Data: []byte("e")})
	failsWith(a, connect.CodeFailedPrecondition, a.jobs.Acknowledge, &jobpb.AcknowledgeRequest{Key: "k", End: true})
	a.equal(a.readJob(&jobpb.ReadRequest{Key: "k"}, nil).end == nil, true)
	for range 2 {
		response := must(a, a.jobs.WriteStdin, &jobpb.WriteStdinRequest{Key: "k", Offset: 1, Data: []byte("bcde"), Close: true})
		a.equal([]any{response.GetOffset(), response.GetClosed()}, []any{5, true})
	}
	a.equal(a.followJob("k").text.String(), "abcde")
}

func TestJobEndsBySignalOrTimeout(t *testing.T) {
	a := startAgent(t)
	sleep := &processpb.ProcessConfig{Cmd: "sleep", Args: []string{"300"}}
	must(a, a.jobs.Start, &jobpb.StartRequest{Key: "signal", Process: sleep})
	must(a, a.jobs.Signal, &jobpb.SignalRequest{Key: "signal", Signal: 15})
	a.equal(a.followJob("signal").end.GetStatus(), "signal: terminated")
	must(a, a.jobs.Start, &jobpb.StartRequest{Key: "timeout", Process: bash("sleep 300"), TimeoutMs: 50})
	a.contains(a.followJob("timeout").end.GetError(), "timed out")
}

const floodBytes = 80 << 20

var flood = bash(fmt.Sprint("head -c ", floodBytes, " /dev/zero"))

func TestFullSpoolBlocksAJobUntilAcknowledged(t *testing.T) {
	a := startAgent(t)
	must(a, a.jobs.Start, &jobpb.StartRequest{Key: "k", Process: flood})
	a.eventually("the spool is full", func() bool { return a.onlyJob().GetNextOffset() > 63<<20 })
	a.equal(a.run("ls -A .. | xargs"), "etc home\n")
	a.equal(a.onlyJob().GetNextOffset() <= 64<<20, true)
	log := a.readJob(&jobpb.ReadRequest{Key: "k", Follow: true}, func(next uint64) {
		must(a, a.jobs.Acknowledge, &jobpb.AcknowledgeRequest{Key: "k", Offset: next})
	})
	a.equal([]any{log.lost, log.text.Len()}, []any{0, floodBytes})
}

func TestFullSpoolCanDropTheOldestInstead(t *testing.T) {
	a := startAgent(t)
	must(a, a.jobs.Start, &jobpb.StartRequest{Key: "k", Process: flood, Overflow: jobpb.Overflow_OVERFLOW_DROP_OLDEST})
	a.eventually("the job has ended", func() bool { return a.onlyJob().GetEnd() != nil })
	log := a.followJob("k")
	a.equal([]any{log.lost >= 16<<20, log.next}, []any{true, floodBytes})
	must(a, a.jobs.Acknowledge, &jobpb.AcknowledgeRequest{Key: "k", End: true})
}

func TestJobReportsAFullDisk(t *testing.T) {
	a := startAgent(t)
	a.mountDisk("..", "1m")
	must(a, a.control.Init, &controlpb.InitRequest{DefaultWorkdir: a.root})
	must(a, a.jobs.Start, &jobpb.StartRequest{Key: "k", Process: bash("cat /dev/zero > filler; seq 100000")})
	a.eventually("the job has ended", func() bool { return a.onlyJob().GetEnd() != nil })
	log := a.followJob("k")
	a.contains(log.stderr.String(), "No space left on device")
	a.equal(log.text.Len()-log.stderr.Len(), len(sequence(100000)))
}
