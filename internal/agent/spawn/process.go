package spawn

import (
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"cubby/internal/proto/processpb"
)

// lingerTime is how long output is still taken after a process has exited, if
// its descendants hold the pipes open. It lets a filter such as >(tee log)
// finish, yet keeps "server &" prompt.
const lingerTime = 100 * time.Millisecond

// Process is a command that has started.
type Process struct {
	pid      int
	output   func(Stream, []byte)
	partLost func(string)
	ended    func(*processpb.ProcessEvent_EndEvent)

	input      *os.File
	isTerminal bool
	// inputTurn is held by the one call that may write to input.
	inputTurn chan struct{}
	exited    chan struct{}

	mu sync.Mutex
	// outputs holds the streams that may still have something to report.
	outputs map[Stream]*os.File
	// pending counts what must come before the end: the exit, each output, and notices.
	pending  int
	deadline *time.Timer
	timedOut bool
	status   unix.WaitStatus
	// failure is why the agent killed the process, or a part of it.
	failure string
	// lastWords go to the output just before the end.
	lastWords string
}

func newProcess(command Command, streams *stdio) *Process {
	return &Process{
		output:     command.Output,
		partLost:   command.PartLost,
		ended:      command.Ended,
		input:      streams.input,
		isTerminal: command.Terminal != nil,
		inputTurn:  make(chan struct{}, 1),
		exited:     make(chan struct{}),
		outputs:    streams.outputs,
		pending:    1 + len(streams.outputs),
	}
}

// Pid returns the id of the process, and of its group and session.
func (p *Process) Pid() int { return p.pid }

// IsTerminal reports whether the process runs on a terminal.
func (p *Process) IsTerminal() bool { return p.isTerminal }

// Exited is closed once the process is gone. Output may still be on its way.
func (p *Process) Exited() <-chan struct{} { return p.exited }

// Running reports whether the process has yet to exit.
func (p *Process) Running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// TimedOut reports whether the process was killed for running too long.
func (p *Process) TimedOut() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.timedOut
}

// Signal sends a signal to the process and its descendants, unless it has exited.
func (p *Process) Signal(signal unix.Signal) {
	if p.Running() {
		signalTree(p.pid, signal)
	}
}

func (p *Process) follow(timeout time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for stream, file := range p.outputs {
		go p.pump(stream, file)
	}
	if timeout > 0 {
		p.countDown(timeout, timeout)
	}
}

// The clock runs on through a pause, which must not use up a command's time. So
// that is counted in steps, and a step that comes far too late does not count.
const (
	countdownStep = 2 * time.Second
	pauseSign     = 2 * time.Second
)

// countDown needs p.mu held.
func (p *Process) countDown(timeout, left time.Duration) {
	step, began := min(left, countdownStep), time.Now()
	p.deadline = time.AfterFunc(step, func() {
		if passed := time.Since(began); passed < step+pauseSign {
			left -= passed
		}
		if left <= 0 {
			p.expire(timeout)
			return
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.Running() {
			p.countDown(timeout, left)
		}
	})
}

func (p *Process) expire(timeout time.Duration) {
	p.mu.Lock()
	if p.Running() {
		p.timedOut = true
		p.failure = fmt.Sprintf("timed out: the command was killed after %v", timeout.Round(10*time.Millisecond))
	}
	p.mu.Unlock()
	p.Signal(unix.SIGKILL)
}

// reaped runs on the reaper's goroutine, which must never wait for a reader.
func (p *Process) reaped(status unix.WaitStatus) {
	p.mu.Lock()
	p.status = status
	close(p.exited)
	if p.deadline != nil {
		p.deadline.Stop()
	}
	for _, file := range p.outputs {
		_ = file.SetReadDeadline(time.Now().Add(lingerTime))
	}
	mayBlock := p.lastWords != ""
	p.mu.Unlock()
	if mayBlock {
		go p.release()
	} else {
		p.release()
	}
}

// release strikes off one pending thing, and reports the end after the last.
func (p *Process) release() {
	p.mu.Lock()
	p.pending--
	last := p.pending == 0
	p.mu.Unlock()
	if !last {
		return
	}
	if p.lastWords != "" {
		p.announce(p.lastWords)
	}
	p.ended(endEvent(p.status, p.failure))
	if !p.isTerminal {
		_ = p.input.Close()
	}
}

// announce puts a line of the agent's own where the user reads errors.
func (p *Process) announce(line string) {
	if p.isTerminal {
		p.output(Terminal, []byte("\r\n"+line+"\r\n"))
	} else {
		p.output(Stderr, []byte(line+"\n"))
	}
}

func endEvent(status unix.WaitStatus, failure string) *processpb.ProcessEvent_EndEvent {
	end := &processpb.ProcessEvent_EndEvent{ExitCode: int32(status.ExitStatus()), Exited: status.Exited()}
	if failure != "" && end.GetExitCode() == 0 {
		// Clients look only at the code, and a command that lost a part has not succeeded.
		end.ExitCode = 128 + int32(unix.SIGKILL)
	}
	if status.Exited() {
		end.Status = fmt.Sprintf("exit status %d", end.GetExitCode())
	} else {
		end.Status = "signal: " + status.Signal().String()
	}
	if failure != "" {
		end.Error = &failure
	} else if end.GetExitCode() != 0 {
		end.Error = new(end.GetStatus())
	}
	return end
}
