package fake

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"cubby/internal/proto/jobpb"
	"cubby/internal/proto/processpb"
)

// Command says what a scripted process does, in this order. Its zero value exits with 0 at once.
type Command struct {
	Stdout, Stderr string
	// Files are written. A relative path starts at the process's working directory.
	Files map[string]string
	// Duration is how long the process then runs. After a restore, it runs that long again.
	Duration time.Duration
	// Until, if not nil, keeps it running until the channel is closed. Blocks does so until a signal or a timeout.
	Until  <-chan struct{}
	Blocks bool
	// LastStdout is printed just before the process exits.
	LastStdout string
	Exit       int
	// IgnoresSignals makes the process survive all but SIGKILL.
	IgnoresSignals bool
}

// Process describes a command, job or interpreter cell that was started.
type Process struct {
	Machine *Machine
	// Text is the shell text with its arguments, the command line of any other program, or a cell's code.
	Text      string
	User, Dir string
	// Env includes the sandbox's variables.
	Env map[string]string
}

type script struct {
	text   string
	choose func(Process) Command
}

// Script says what each process does whose Text contains text. The latest script that matches wins,
// so register a default, with an empty text, first. A process that none matches succeeds silently.
func (h *Host) Script(text string, command Command) {
	h.ScriptFunc(text, func(Process) Command { return command })
}

// ScriptFunc is Script for a command that depends on the process, or differs from run to run.
func (h *Host) ScriptFunc(text string, choose func(Process) Command) {
	h.update(func() { h.scripts = append(h.scripts, script{text, choose}) })
}

// Ran lists, in order, the processes that were started with a Text that contains text.
func (h *Host) Ran(text string) []Process {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(h.ran), func(each Process) bool { return !strings.Contains(each.Text, text) })
}

const firstPID = 100

// process is a running or ended Command. Its log is never trimmed.
type process struct {
	pid     uint32
	config  *processpb.ProcessConfig
	command Command
	// killAt is zero if there is no timeout.
	killAt time.Time
	log    []*jobpb.ReadResponse_Chunk
	size   uint64
	end    *processpb.ProcessEvent_EndEvent

	// key is empty unless the process is a job.
	key          string
	acknowledged bool
	stdinSize    uint64
}

func (p *process) clone() *process {
	copied := *p
	copied.log = slices.Clone(p.log)
	return &copied
}

func (p *process) print(stream jobpb.Stream, text string) {
	if text != "" {
		p.log = append(p.log, &jobpb.ReadResponse_Chunk{Offset: p.size, Stream: stream, Data: []byte(text)})
		p.size += uint64(len(text))
	}
}

func (p *process) signal(signal syscall.Signal) {
	if p.end == nil && (signal == syscall.SIGKILL || !p.command.IgnoresSignals) {
		status := "signal: " + signal.String()
		p.end = &processpb.ProcessEvent_EndEvent{ExitCode: -1, Status: status, Error: &status}
	}
}

func (p *process) exit() {
	if p.end != nil {
		return
	}
	p.print(jobpb.Stream_STREAM_STDOUT, p.command.LastStdout)
	status := fmt.Sprint("exit status ", p.command.Exit)
	p.end = &processpb.ProcessEvent_EndEvent{ExitCode: int32(p.command.Exit), Exited: true, Status: status}
	if p.command.Exit != 0 {
		p.end.Error = &status
	}
}

// spawn starts the process p, whose config, key and killAt the caller has set.
func (m *Machine) spawn(p *process, header http.Header) {
	described := m.describe(p.config, header)
	p.command = m.host.chooseCommand(described, p.config.GetArgs())
	m.host.update(func() {
		p.pid = uint32(firstPID + len(m.processes))
		m.processes = append(m.processes, p)
		p.print(jobpb.Stream_STREAM_STDOUT, p.command.Stdout)
		p.print(jobpb.Stream_STREAM_STDERR, p.command.Stderr)
		for name, content := range p.command.Files {
			m.files[resolve(described.Dir, name)] = content
		}
	})
	go m.finish(p)
}

func (m *Machine) describe(config *processpb.ProcessConfig, header http.Header) Process {
	settings := read(m, &m.settings)
	words := append([]string{config.GetCmd()}, config.GetArgs()...)
	if at := slices.Index(words, "-c"); at >= 0 {
		words = words[at+1:]
	}
	user, _, _ := (&http.Request{Header: header}).BasicAuth()
	user = cmp.Or(user, settings.GetDefaultUser(), "root")
	env := map[string]string{}
	maps.Copy(env, settings.GetEnv())
	maps.Copy(env, config.GetEnvs())
	dir := resolve(home(user), cmp.Or(config.GetCwd(), settings.GetDefaultWorkdir()))
	return Process{Machine: m, Text: strings.Join(words, " "), User: user, Dir: dir, Env: env}
}

func (h *Host) chooseCommand(p Process, args []string) Command {
	if patterns, ok := listingPatterns(args); ok {
		return Command{Stdout: p.Machine.listMatches(p.Dir, patterns)}
	}
	h.mu.Lock()
	h.ran = append(h.ran, p)
	scripts := h.scripts
	h.mu.Unlock()
	for _, each := range slices.Backward(scripts) {
		if strings.Contains(p.Text, each.text) {
			return each.choose(p)
		}
	}
	return Command{}
}

// finish ends a process when its command or its timeout says so, and the machine is not halted.
func (m *Machine) finish(p *process) {
	timedOut := m.awaitEnd(p)
	if m.host.await(m.ctx, m.runsLocked) != nil {
		return
	}
	m.host.update(func() {
		if timedOut {
			p.signal(syscall.SIGKILL)
		}
		p.exit()
	})
}

func (m *Machine) awaitEnd(p *process) (timedOut bool) {
	var timeout <-chan time.Time
	if !p.killAt.IsZero() {
		timeout = time.After(time.Until(p.killAt))
	}
	elapsed, until := time.After(p.command.Duration), p.command.Until
	for elapsed != nil || until != nil || p.command.Blocks {
		select {
		case <-elapsed:
			elapsed = nil
		case <-until:
			until = nil
		case <-m.ctx.Done():
			return false
		case <-timeout:
			return true
		}
	}
	return false
}

func home(user string) string {
	if user == "" || user == "root" {
		return "/root"
	}
	return "/home/" + user
}

func resolve(dir, name string) string {
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join(dir, name)
}
