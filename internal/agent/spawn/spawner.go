// Package spawn starts every process in the sandbox, forwards its output and exit status, and kills it together with
// its descendants.
//
// The package reaps every child of the agent, as PID 1 must.
// Nothing else in the agent may start or wait for a process, so no os/exec.
package spawn

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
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

// A process has either Stdout and Stderr, or a Terminal.
const (
	Stdout Stream = iota
	Stderr
	Terminal
)

// Command describes a process to start, and the callbacks for its events.
type Command struct {
	Config *processpb.ProcessConfig
	Actor  settings.Actor
	// Stdin gives the process a pipe as its stdin. Otherwise stdin is /dev/null.
	Stdin bool
	// Terminal, if set, is the process's input and output.
	Terminal *processpb.PTY
	// Timeout, unless zero, kills a process that runs longer, and its descendants.
	Timeout time.Duration

	// Output is called from several goroutines, and must copy any data that it keeps. Blocking applies backpressure
	// to the process.
	Output func(Stream, []byte)
	// DescendantsKilled, if set, receives the reason when descendants are killed but the process survives. The kill
	// then does not fail the process. It must not block.
	DescendantsKilled func(reason string)
	// Ended is called once, after the last Output. It must not block for long.
	Ended func(*processpb.ProcessEvent_EndEvent)
}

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

// LimitProcesses limits the total of processes and threads of all later commands; 0 removes the limit. Setting the
// current limit again costs nothing.
func (s *Spawner) LimitProcesses(limit uint32) error { return s.limit.set(limit) }

// Start runs a command as the leader of a new Unix session.
func (s *Spawner) Start(command Command) (*Process, error) {
	config, actor := command.Config, command.Actor
	if err := settings.CheckEnv(config.GetEnvs()); err != nil {
		return nil, err
	}
	env, dir := actor.Environ(config.GetEnvs()), actor.Resolve(config.GetCwd())
	program, err := findProgram(config.GetCmd(), dir, env["PATH"])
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
		Env:   sortedPairs(env),
		Files: streams.child[:],
		Sys: &syscall.SysProcAttr{
			Setsid:     true,
			Setctty:    command.Terminal != nil,
			Credential: &syscall.Credential{Uid: actor.UID, Gid: actor.GID, Groups: actor.Groups},
		},
	}
	argv := append([]string{config.GetCmd()}, config.GetArgs()...)
	process := newProcess(command, streams)

	// The lock delays the handling of an early exit until the process is set up.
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
	process.monitor(command.Timeout)
	return process, nil
}

func sortedPairs(env map[string]string) []string {
	pairs := make([]string, 0, len(env))
	for name, value := range env {
		pairs = append(pairs, name+"="+value)
	}
	slices.Sort(pairs)
	return pairs
}

// findProgram searches the command's own PATH, where exec.LookPath would search the agent's.
func findProgram(name, dir, search string) (string, error) {
	if name == "" {
		return "", rpc.Invalid("the command is empty: name a program to run")
	}
	if strings.Contains(name, "/") {
		return name, nil
	}
	for _, binDir := range filepath.SplitList(search) {
		if !filepath.IsAbs(binDir) {
			binDir = filepath.Join(dir, binDir)
		}
		program := filepath.Join(binDir, name)
		if info, err := os.Stat(program); err == nil && info.Mode().IsRegular() && info.Mode()&0o111 != 0 {
			return program, nil
		}
	}
	return "", rpc.Invalid("cannot run %q: there is no such program on the PATH", name)
}

// explainStartFailure looks for the cause after the fact, so that a successful start pays for no checks.
func explainStartFailure(err error, program, dir, user string) error {
	info, statErr := os.Stat(dir)
	switch {
	case errors.Is(err, unix.EAGAIN):
		return rpc.Errorf(connect.CodeResourceExhausted,
			"the sandbox has reached its limit of processes: kill some, then try again")
	case errors.Is(err, unix.ENOMEM):
		return rpc.Errorf(connect.CodeResourceExhausted,
			"the sandbox has no memory for another process: kill some, then try again")
	case statErr != nil:
		return rpc.Invalid("cwd %q does not exist", dir)
	case !info.IsDir():
		return rpc.Invalid("cwd %q is not a directory", dir)
	case errors.Is(err, unix.E2BIG):
		err = fmt.Errorf("%w: put long text in a file, or send it on stdin", err)
	case errors.Is(err, unix.EINVAL):
		err = fmt.Errorf("%w: a command cannot hold a NUL byte", err)
	}
	return rpc.Invalid("cannot run %q as %s in %q: %w", program, user, dir, err)
}
