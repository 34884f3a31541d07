package mcp

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"cubby/internal/client"
)

func addProcessTools(s *sdk.Server) {
	add(s, tool{"sandbox_exec", "Run a command", runsCode,
		"Run a shell command and wait for it. One that fails or times out still gives its exit code and output. " +
			"Each stream is cut to 100 KB."}, inSandbox(execute))
	add(s, tool{"sandbox_exec_background", "Start a command", runsCode,
		"Start a shell command with no time limit, such as a server, and return at once. " +
			"sandbox_process_output reads what it prints."}, inSandbox(startInBackground))
	add(s, tool{"sandbox_process_list", "List commands", readOnly,
		"List the commands that are still running, without the processes that they have started."}, inSandbox(listProcesses))
	add(s, tool{"sandbox_process_kill", "Kill a command", destructive | idempotent,
		"Kill a running command, and the processes that it has started, with SIGKILL."}, inSandbox(killProcess))
}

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

func execute(ctx context.Context, sandbox *client.Sandbox, in execInput) (execution, error) {
	return runCommand(ctx, sandbox, in.command(), milliseconds(in.TimeoutMs))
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
		if job.Exit == nil {
			all = append(all, client.Process{PID: job.PID, Command: job.Command})
		}
	}
	out.Processes, out.pagination = page(all, in.Offset, func(p client.Process) process {
		args, _ := page(p.Command.Args, 0, func(arg string) string { return truncate(arg, maxLineBytes) })
		return process{p.PID, p.Command.Program, args, p.Tag}
	})
	return out, err
}

type pidInput struct {
	target
	PID int `json:"pid" min:"1" max:"4294967295"`
}

func killProcess(ctx context.Context, sandbox *client.Sandbox, in pidInput) (confirmation, error) {
	job, found, err := findJob(ctx, sandbox, in.PID)
	switch {
	case err != nil:
	case found && job.Exit == nil:
		err = sandbox.KillJob(ctx, job.Key)
	default:
		if err = sandbox.KillProcess(ctx, in.PID); client.IsNotFound(err) {
			err = fmt.Errorf("Process %d not found. sandbox_process_list shows those that run.", in.PID)
		}
	}
	return confirm("Process %d killed.", in.PID), err
}

// findJob returns the newest job with that pid, since pids are reused.
func findJob(ctx context.Context, sandbox *client.Sandbox, pid int) (job client.Job, found bool, err error) {
	jobs, err := sandbox.Jobs(ctx)
	for _, job := range slices.Backward(jobs) {
		if job.PID == pid {
			return job, true, nil
		}
	}
	return job, false, err
}
