package mcp

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"time"

	"cubby/internal/client"
)

const (
	// jobPrefix marks the keys of the jobs that these tools start.
	jobPrefix = "mcp-"
	// keptLogs is how many ended commands keep their output in a sandbox.
	keptLogs = 64
	// farewell bounds the calls that tidy up after a command.
	farewell = 5 * time.Second
)

type execution struct {
	ExitCode int    `json:"exitCode"`
	Stdout   string `json:"stdout"`
	Stderr   string `json:"stderr"`
	Error    string `json:"error,omitempty" jsonschema:"Why it failed"`
	PID      int    `json:"pid,omitempty" jsonschema:"If output was cut: the pid with which sandbox_process_output reads the rest"`
}

func (e execution) failed() bool { return e.ExitCode != 0 }

// stream keeps the ends of one of a job's streams.
type stream struct {
	ends
	// headEnd is where in the job's log the kept start ends.
	headEnd int64
}

func (s *stream) add(piece client.Piece) {
	before := len(s.head)
	_, _ = s.Write(piece.Data)
	if taken := len(s.head) - before; taken > 0 {
		s.headEnd = piece.Offset + int64(taken)
	}
}

func (s *stream) shown(pid int) string {
	return s.text(func(kept int) string {
		return fmt.Sprintf("sandbox_process_output reads on with pid %d and offset %d, or searches with a pattern", pid, s.headEnd-int64(len(s.head)-kept))
	})
}

// runCommand runs a command to its end, and kills it if ctx ends first. Output
// that the result cannot hold stays in the sandbox.
func runCommand(ctx context.Context, sandbox *client.Sandbox, command client.Command, timeout time.Duration) (execution, error) {
	key := jobPrefix + rand.Text()
	stdout, stderr := stream{ends: ends{limit: maxStreamBytes}}, stream{ends: ends{limit: maxStreamBytes}}
	var exit *client.Exit
	var lost int64
	pid, err := sandbox.StartJob(ctx, key, command, timeout)
	if err == nil {
		exit, err = sandbox.ReadJob(ctx, key, 0, true, func(piece client.Piece) error {
			if lost += piece.Lost; piece.Stderr {
				stderr.add(piece)
			} else {
				stdout.add(piece)
			}
			return nil
		})
	}

	// What tidying misses goes with the sandbox.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), farewell)
	defer cancel()
	if err != nil {
		_ = sandbox.KillJob(ctx, key)
		return execution{}, err
	}
	out := execution{ExitCode: exit.Code, Stdout: stdout.shown(pid), Stderr: stderr.shown(pid), Error: clip(exit.Reason, maxLineBytes)}
	if lost > 0 {
		out.Stderr += fmt.Sprintf("\n[... %d more bytes of output came too fast to be kept ...]\n", lost)
	}
	if stdout.cut() || stderr.cut() {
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
	jobs = slices.DeleteFunc(jobs, func(job client.Job) bool {
		return job.Exit == nil || job.Key == newest || !strings.HasPrefix(job.Key, jobPrefix)
	})
	for _, job := range jobs[:max(len(jobs)-keptLogs+1, 0)] {
		_ = sandbox.ForgetJob(ctx, job.Key)
	}
}
