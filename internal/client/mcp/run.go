package mcp

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"time"

	"cubby/internal/client"
	"cubby/internal/util/textcut"
)

const (
	// jobPrefix marks the keys of the jobs that these tools start.
	jobPrefix = "mcp-"
	// keptLogs is how many ended commands keep their output in a sandbox.
	keptLogs = 64
	// cleanUpTimeout bounds the calls that clean up after a command.
	cleanUpTimeout = 5 * time.Second
)

type execution struct {
	ExitCode int    `json:"exitCode"`
	Stdout   string `json:"stdout"`
	Stderr   string `json:"stderr"`
	Error    string `json:"error,omitempty" jsonschema:"Why it failed"`
	PID      int    `json:"pid,omitempty" jsonschema:"If output was cut: the pid with which sandbox_process_output reads the rest"`
}

func (e execution) failed() bool { return e.ExitCode != 0 }

// streamHeadBytes is how much of a stream's start a result holds.
const streamHeadBytes = maxStreamBytes / 2

// jobStream keeps the head and tail of a job's stdout or stderr.
type jobStream struct {
	textcut.HeadTail
	// headEnd is the offset in the job's log at which the head ends.
	headEnd int64
}

func newJobStream() *jobStream { return &jobStream{HeadTail: textcut.HeadTail{Limit: maxStreamBytes}} }

func (s *jobStream) add(piece client.Piece) {
	if taken := min(int64(len(piece.Data)), streamHeadBytes-s.Total()); taken > 0 {
		s.headEnd = piece.Offset + taken
	}
	_, _ = s.Write(piece.Data)
}

func (s *jobStream) text(pid int) string {
	return bufferText(&s.HeadTail, func(kept int) string {
		offset := s.headEnd - int64(streamHeadBytes-kept)
		return fmt.Sprintf("sandbox_process_output reads on with pid %d and offset %d, or searches with a pattern", pid, offset)
	})
}

// execute runs a command to its end, and kills it if ctx ends first. Output
// that the result cannot hold stays in the sandbox.
func execute(ctx context.Context, sandbox *client.Sandbox, in execInput) (execution, error) {
	key := jobPrefix + rand.Text()
	stdout, stderr := newJobStream(), newJobStream()
	var exit *client.Exit
	var lost int64
	pid, err := sandbox.StartJob(ctx, key, in.command(), milliseconds(in.TimeoutMs))
	if err == nil {
		exit, err = sandbox.ReadJob(ctx, key, 0, true, func(piece client.Piece) error {
			lost += piece.Lost
			if piece.Stderr {
				stderr.add(piece)
			} else {
				stdout.add(piece)
			}
			return nil
		})
	}

	// Clean-up is best effort: a job that remains is freed with the sandbox.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTimeout)
	defer cancel()
	if err != nil {
		_ = sandbox.KillJob(ctx, key)
		return execution{}, err
	}
	out := execution{
		ExitCode: exit.Code, Stdout: stdout.text(pid), Stderr: stderr.text(pid), Error: truncate(exit.Reason, maxLineBytes),
	}
	if lost > 0 {
		out.Stderr += fmt.Sprintf("\n[... %d more bytes of output came too fast to be kept ...]\n", lost)
	}
	if stdout.Truncated() || stderr.Truncated() {
		out.PID = pid
		forgetOldLogs(ctx, sandbox, key)
	} else {
		_ = sandbox.ForgetJob(ctx, key)
	}
	return out, nil
}

// forgetOldLogs drops the logs of the oldest ended commands, but never that of newest.
func forgetOldLogs(ctx context.Context, sandbox *client.Sandbox, newest string) {
	jobs, _ := sandbox.Jobs(ctx)
	jobs = slices.DeleteFunc(jobs, func(job *client.Job) bool {
		return job.End == nil || job.Key == newest || !strings.HasPrefix(job.Key, jobPrefix)
	})
	for _, job := range jobs[:max(len(jobs)-keptLogs+1, 0)] {
		_ = sandbox.ForgetJob(ctx, job.Key)
	}
}
