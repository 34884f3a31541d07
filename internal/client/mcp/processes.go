package mcp

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"

	"cubby/internal/client"
)

type commandInput struct {
	target
	Command string            `json:"command" jsonschema:"Text for bash"`
	Cwd     string            `json:"cwd,omitempty" jsonschema:"The working directory; /home/user unless the template has another"`
	Envs    map[string]string `json:"envs,omitempty" jsonschema:"Variables for this command"`
}

func (in commandInput) command() client.Command {
	command := client.Shell(in.Command)
	command.Dir, command.Env = in.Cwd, in.Envs
	return command
}

type execInput struct {
	commandInput
	TimeoutMs int64 `json:"timeoutMs,omitempty" default:"120000" jsonschema:"The command is killed after this long; 0 means never"`
}

type started struct {
	Message string `json:"message"`
	PID     int    `json:"pid"`
	Command string `json:"command"`
}

func startInBackground(ctx context.Context, sandbox *client.Sandbox, in commandInput) (started, error) {
	key := jobPrefix + rand.Text()
	forgetOldLogs(ctx, sandbox, key)
	pid, err := sandbox.StartJob(ctx, key, in.command(), 0)
	return started{"Process started", pid, in.Command}, err
}

type process struct {
	PID     int      `json:"pid"`
	Command string   `json:"command"`
	Args    []string `json:"args"`
	Tag     string   `json:"tag,omitempty"`
}

type processListInput struct {
	target
	Offset int `json:"offset,omitempty" jsonschema:"How many to skip"`
}

type processList struct {
	Processes []process `json:"processes"`
	pagination
}

func (l processList) text() string {
	if len(l.Processes) == 0 {
		return "No running processes."
	}
	return indented(l.Processes) + l.notice()
}

func listProcesses(ctx context.Context, sandbox *client.Sandbox, in processListInput) (out processList, err error) {
	all, err := sandbox.Processes(ctx)
	if err != nil {
		return out, err
	}
	jobs, err := sandbox.Jobs(ctx)
	for _, job := range jobs {
		if job.End == nil {
			all = append(all, &client.Process{Pid: job.Pid, Config: job.Process})
		}
	}
	out.Processes, out.pagination = page(all, in.Offset, func(p *client.Process) process {
		args, _ := page(p.Config.GetArgs(), 0, func(arg string) string { return truncate(arg, maxLineBytes) })
		return process{int(p.Pid), p.Config.GetCmd(), args, p.GetTag()}
	})
	return out, err
}

type pidInput struct {
	target
	PID int `json:"pid" min:"1" max:"4294967295"`
}

func killProcess(ctx context.Context, sandbox *client.Sandbox, in pidInput) (confirmation, error) {
	job, err := findJob(ctx, sandbox, in.PID)
	switch {
	case err != nil:
	case job != nil && job.End == nil:
		err = sandbox.KillJob(ctx, job.Key)
	default:
		if err = sandbox.KillProcess(ctx, in.PID); client.IsNotFound(err) {
			err = fmt.Errorf("Process %d not found. sandbox_process_list shows those that run.", in.PID)
		}
	}
	return confirm("Process %d killed.", in.PID), err
}

// findJob returns the newest job with that pid, since pids are reused, or nil.
func findJob(ctx context.Context, sandbox *client.Sandbox, pid int) (*client.Job, error) {
	jobs, err := sandbox.Jobs(ctx)
	for _, job := range slices.Backward(jobs) {
		if int(job.Pid) == pid {
			return job, nil
		}
	}
	return nil, err
}
