// Package spawn starts every process in the sandbox, follows it to its end,
// and ends it with all its descendants.
//
// It collects the exit status of every child of this program, as PID 1 must.
// Nothing else in the agent may start or wait for a process, so no os/exec.
package spawn

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"connectrpc.com/connect"
	"golang.org/x/sys/unix"

	"cubby/internal/agent/rpc"
	"cubby/internal/agent/settings"
	"cubby/internal/proto/processpb"
)

// Stream names a source of output.
type Stream uint8

// A process has either the first two or the last.
const (
	Stdout Stream = iota
	Stderr
	Terminal
)

// Command says what to run, and who hears of it.
type Command struct {
	Config *processpb.ProcessConfig
	Actor  settings.Actor
	// Stdin gives the process an input to write to. Otherwise its input is empty.
	Stdin bool
	// Terminal, if set, is the process's input and output.
	Terminal *processpb.PTY
	// Timeout, unless zero, kills a process that runs longer, and its descendants.
	Timeout time.Duration

	// Output is called from several goroutines, and must copy what it keeps.
	// While it blocks, the process is held up.
	Output func(Stream, []byte)
	// PartLost, if set, is told why descendants are being killed while the process
	// lives on, and then their loss is no failure of its own. It must not block.
	PartLost func(reason string)
	// Ended is called once, after the last Output. It must not block for long.
	Ended func(*processpb.ProcessEvent_EndEvent)
}

// Spawner starts processes.
type Spawner struct {
	limit processLimit

	mu sync.Mutex
	// running holds the processes that have not exited, by pid.
	running map[int]*Process
}

// New returns a spawner that mounts a cgroup file system on cgroupDir once it
// is asked to limit processes.
func New(cgroupDir string) *Spawner {
	return &Spawner{limit: processLimit{dir: cgroupDir}, running: map[int]*Process{}}
}

// LimitProcesses bounds the processes and threads of all later commands taken
// together; 0 lifts the bound. Repeating the current limit costs nothing.
func (s *Spawner) LimitProcesses(limit uint32) error { return s.limit.set(limit) }

// Start runs a command as the leader of a new session.
func (s *Spawner) Start(command Command) (*Process, error) {
	config, actor := command.Config, command.Actor
	env, err := actor.Environ(config.GetEnvs())
	if err != nil {
		return nil, err
	}
	dir := actor.Resolve(config.GetCwd())
	program, err := findProgram(config.GetCmd(), dir, env)
	if err != nil {
		return nil, err
	}
	streams, err := openStdio(command)
	if err != nil {
		return nil, err
	}
	defer streams.closeChildEnds()

	attributes := &syscall.ProcAttr{
		Dir:   dir,
		Env:   env,
		Files: streams.child[:],
		Sys: &syscall.SysProcAttr{
			Setsid:     true,
			Setctty:    command.Terminal != nil,
			Credential: &syscall.Credential{Uid: actor.UID, Gid: actor.GID, Groups: actor.Groups},
		},
	}
	argv := append([]string{config.GetCmd()}, config.GetArgs()...)
	process := newProcess(command, streams)

	// The lock keeps news of an early exit waiting until the process is set up.
	s.mu.Lock()
	defer s.mu.Unlock()
	process.pid, err = children.add(
		func() (int, error) { return s.limit.forkExec(program, argv, attributes) },
		func(status unix.WaitStatus) {
			s.mu.Lock()
			delete(s.running, process.pid)
			s.mu.Unlock()
			process.reaped(status)
		})
	if err != nil {
		streams.closeOwnEnds()
		return nil, explainStartFailure(err, program, dir, actor.Name)
	}
	s.running[process.pid] = process
	process.follow(command.Timeout)
	return process, nil
}

// findProgram searches the command's own PATH, where exec.LookPath would search the agent's.
func findProgram(name, dir string, env []string) (string, error) {
	if name == "" {
		return "", rpc.Errorf(connect.CodeInvalidArgument, "the command is empty: name a program to run")
	}
	if strings.Contains(name, "/") {
		return name, nil
	}
	for _, pair := range env {
		search, isPath := strings.CutPrefix(pair, "PATH=")
		if !isPath {
			continue
		}
		for _, folder := range filepath.SplitList(search) {
			if !filepath.IsAbs(folder) {
				folder = filepath.Join(dir, folder)
			}
			program := filepath.Join(folder, name)
			if info, err := os.Stat(program); err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
				return program, nil
			}
		}
	}
	return "", rpc.Errorf(connect.CodeInvalidArgument, "cannot run %q: there is no such program on the PATH", name)
}

// explainStartFailure looks for the cause only now, which spares a start that works the checks.
func explainStartFailure(err error, program, dir, user string) error {
	switch info, statErr := os.Stat(dir); {
	case errors.Is(err, unix.EAGAIN):
		return rpc.Errorf(connect.CodeResourceExhausted, "the sandbox has reached its limit of processes: kill some, then try again")
	case errors.Is(err, unix.ENOMEM):
		return rpc.Errorf(connect.CodeResourceExhausted, "the sandbox has no memory for another process: kill some, then try again")
	case statErr != nil:
		return rpc.Errorf(connect.CodeInvalidArgument, "cwd %q does not exist", dir)
	case !info.IsDir():
		return rpc.Errorf(connect.CodeInvalidArgument, "cwd %q is not a directory", dir)
	case errors.Is(err, unix.E2BIG):
		err = fmt.Errorf("%w: put long text in a file, or send it on stdin", err)
	case errors.Is(err, unix.EINVAL):
		err = fmt.Errorf("%w: a command cannot hold a NUL byte", err)
	}
	return rpc.Errorf(connect.CodeInvalidArgument, "cannot run %q as %s in %q: %w", program, user, dir, err)
}
