package spawn

import (
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/sys/unix"

	"cubby/internal/proto/processpb"
)

// drainTimeout is how long output is still read after a process has exited, if its descendants hold the pipes open.
// It lets a filter such as >(tee log) finish, yet "server &" still returns promptly.
const drainTimeout = 100 * time.Millisecond

// Process is a command that has started.
type Process struct {
	pid               int
	output            func(Stream, []byte)
	descendantsKilled func(string)
	ended             func(*processpb.ProcessEvent_EndEvent)

	input      *os.File
	isTerminal bool
	// inputLock serialises writes to input. Waiting for it can be cancelled.
	inputLock *semaphore.Weighted
	exited    chan struct{}

	mu sync.Mutex
	// outputs holds the streams that may still have something to report.
	outputs map[Stream]*os.File
	// pending counts what must finish before the end event: the exit, each output stream, and each notice.
	pending  int
	deadline *time.Timer
	timedOut bool
	status   unix.WaitStatus
	// failure is why the agent killed the process or some of its descendants.
	failure string
	// finalNotice is written to the output just before the end event.
	finalNotice string
}

func newProcess(command Command, streams *stdio) *Process {
	return &Process{
		output:            command.Output,
		descendantsKilled: command.DescendantsKilled,
		ended:             command.Ended,
		input:             streams.input,
		isTerminal:        command.Terminal != nil,
		inputLock:         semaphore.NewWeighted(1),
		exited:            make(chan struct{}),
		outputs:           streams.outputs,
		pending:           1 + len(streams.outputs),
	}
}

// Pid returns the process id, which is also its process group id and Unix session id.
func (p *Process) Pid() int { return p.pid }

func (p *Process) IsTerminal() bool { return p.isTerminal }

// Exited returns a channel that is closed once the process has exited. More output may follow.
func (p *Process) Exited() <-chan struct{} { return p.exited }

func (p *Process) Running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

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

// monitor starts to forward the output and to count down the timeout.
func (p *Process) monitor(timeout time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for stream, file := range p.outputs {
		go p.pump(stream, file)
	}
	if timeout > 0 {
		p.countDownLocked(timeout, timeout)
	}
}

// The clock keeps running while a sandbox is paused, but a pause must not use up a command's timeout. So the timeout
// is counted in steps, and a step that fires more than pauseThreshold late does not count.
const (
	countdownStep  = 2 * time.Second
	pauseThreshold = 2 * time.Second
)

func (p *Process) countDownLocked(timeout, left time.Duration) {
	step, began := min(left, countdownStep), time.Now()
	p.deadline = time.AfterFunc(step, func() {
		if passed := time.Since(began); passed < step+pauseThreshold {
			left -= passed
		}
		if left <= 0 {
			p.expire(timeout)
			return
		}
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.Running() {
			p.countDownLocked(timeout, left)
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

// reaped runs on the reaper's goroutine, which must never block on a reader.
func (p *Process) reaped(status unix.WaitStatus) {
	p.mu.Lock()
	p.status = status
	close(p.exited)
	if p.deadline != nil {
		p.deadline.Stop()
	}
	for _, file := range p.outputs {
		_ = file.SetReadDeadline(time.Now().Add(drainTimeout))
	}
	mayBlock := p.finalNotice != ""
	p.mu.Unlock()
	if mayBlock {
		go p.release()
	} else {
		p.release()
	}
}

// release decrements pending, and reports the end event when that reaches zero.
func (p *Process) release() {
	p.mu.Lock()
	p.pending--
	last := p.pending == 0
	p.mu.Unlock()
	if !last {
		return
	}
	if p.finalNotice != "" {
		p.writeNotice(p.finalNotice)
	}
	p.ended(endEvent(p.status, p.failure))
	if !p.isTerminal {
		_ = p.input.Close()
	}
}

// writeNotice writes a line from the agent to the process's stderr or terminal.
func (p *Process) writeNotice(line string) {
	if p.isTerminal {
		p.output(Terminal, []byte("\r\n"+line+"\r\n"))
	} else {
		p.output(Stderr, []byte(line+"\n"))
	}
}

func endEvent(status unix.WaitStatus, failure string) *processpb.ProcessEvent_EndEvent {
	end := &processpb.ProcessEvent_EndEvent{ExitCode: int32(status.ExitStatus()), Exited: status.Exited()}
	if failure != "" && end.GetExitCode() == 0 {
		// Clients look only at the exit code, and a command whose descendants were killed has not succeeded.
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
