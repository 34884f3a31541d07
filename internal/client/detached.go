package client

import (
	"context"
	"time"

	"cubby/internal/proto/jobpb"
	"cubby/internal/proto/processpb"
	"cubby/internal/util/agentstream"
)

// Job is a command whose output waits in the sandbox, in one log of both streams. Its End is nil while it runs.
type Job = jobpb.JobInfo

// Piece is a part of a job's log.
type Piece struct {
	Offset int64
	Stderr bool
	Data   []byte
	// Lost counts bytes that were dropped at Offset. Such a piece has no Data.
	Lost int64
}

// StartJob starts a command that needs no reader: when its log is full, the
// oldest output is dropped. A key starts one command. A zero timeout means none.
func (s *Sandbox) StartJob(ctx context.Context, key string, command Command, timeout time.Duration) (pid int, err error) {
	config, err := command.config()
	if err != nil {
		return 0, err
	}
	request := &jobpb.StartRequest{
		Key: key, Process: config, TimeoutMs: uint64(timeout.Milliseconds()), Overflow: jobpb.Overflow_OVERFLOW_DROP_OLDEST,
	}
	started, err := retryAgent(ctx, s, s.jobs().Start, request)
	return int(started.GetPid()), err
}

// ReadJob calls read with the log from an offset on: what is there now or, with follow, all until the command ends. The
// Exit is nil if the command still runs. Like Exec it continues across lost connections. An error from read stops it.
func (s *Sandbox) ReadJob(
	ctx context.Context, key string, offset int64, follow bool, read func(Piece) error,
) (exit *Exit, err error) {
	deliver := func(piece Piece) error {
		piece.Offset = offset
		offset += int64(len(piece.Data)) + piece.Lost
		return read(piece)
	}
	output := agentstream.JobOutput{
		Chunk: func(chunk *jobpb.ReadResponse_Chunk) error {
			return deliver(Piece{Data: chunk.GetData(), Stderr: chunk.GetStream() == jobpb.Stream_STREAM_STDERR})
		},
		Gap: func(length uint64) error { return deliver(Piece{Lost: max(int64(length), 0)}) },
	}
	err = s.retryRPC(ctx, nil, func(func()) error {
		request := &jobpb.ReadRequest{Key: key, Offset: uint64(offset), Follow: follow}
		end, err := agentstream.ReadJob(ctx, s.jobs(), request, output)
		if end != nil {
			exit = new(exitOf(end))
		}
		return err
	})
	return exit, err
}

// Jobs lists the jobs that are not forgotten, oldest first.
func (s *Sandbox) Jobs(ctx context.Context) ([]*Job, error) {
	resp, err := callAgent(ctx, s, s.jobs().List, &jobpb.ListRequest{})
	return resp.GetJobs(), err
}

// KillJob kills a job's command and its descendants.
func (s *Sandbox) KillJob(ctx context.Context, key string) error {
	_, err := callAgent(ctx, s, s.jobs().Signal, &jobpb.SignalRequest{Key: key, Signal: sigkill})
	return err
}

// ForgetJob frees the log of a job that has ended.
func (s *Sandbox) ForgetJob(ctx context.Context, key string) error {
	_, err := callAgent(ctx, s, s.jobs().Acknowledge, &jobpb.AcknowledgeRequest{Key: key, End: true})
	return err
}

// Process is a running command that Run, a terminal or an E2B SDK started.
type Process = processpb.ProcessInfo

// Processes lists the running commands that are not jobs.
func (s *Sandbox) Processes(ctx context.Context) ([]*Process, error) {
	resp, err := callAgent(ctx, s, s.processes().List, &processpb.ListRequest{})
	return resp.GetProcesses(), err
}

// KillProcess kills a command that Processes lists.
func (s *Sandbox) KillProcess(ctx context.Context, pid int) error {
	request := &processpb.SendSignalRequest{Process: byPID(pid), Signal: processpb.Signal_SIGNAL_SIGKILL}
	_, err := callAgent(ctx, s, s.processes().SendSignal, request)
	return err
}

func byPID(pid int) *processpb.ProcessSelector {
	return &processpb.ProcessSelector{Selector: &processpb.ProcessSelector_Pid{Pid: uint32(pid)}}
}
