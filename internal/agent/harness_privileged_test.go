//go:build privileged

package agent

import (
	"context"
	"os"
	"strconv"
	"strings"
	"time"

	"connectrpc.com/connect"
	"golang.org/x/sys/unix"

	"cubby/internal/proto/processpb"
)

// eventStream is a client's view of one stream of process events.
type eventStream struct {
	a          *testAgent
	receive    func() (*processpb.ProcessEvent, error)
	disconnect context.CancelFunc

	pid            uint32
	stdout, stderr strings.Builder
	pieces         []string
	keepalives     int
	end            *processpb.ProcessEvent_EndEvent
	err            error
}

func bash(script string) *processpb.ProcessConfig {
	return &processpb.ProcessConfig{Cmd: "/bin/bash", Args: []string{"-c", script}}
}

func byPid(pid uint32) *processpb.ProcessSelector {
	return &processpb.ProcessSelector{Selector: &processpb.ProcessSelector_Pid{Pid: pid}}
}

func follow[Req, Res any, Event interface {
	*Res
	GetEvent() *processpb.ProcessEvent
}](
	a *testAgent, call func(context.Context, *Req) (*connect.ServerStreamForClient[Res], error),
	message *Req, headers ...string,
) *eventStream {
	a.Helper()
	ctx, cancel := context.WithCancel(a.Context())
	ctx, info := connect.NewClientContext(ctx)
	for i := 0; i < len(headers); i += 2 {
		info.RequestHeader().Set(headers[i], headers[i+1])
	}
	stream, err := call(ctx, message)
	a.ok(err)
	watchdog := time.AfterFunc(timeout, cancel)
	s := &eventStream{a: a, disconnect: cancel, receive: func() (*processpb.ProcessEvent, error) {
		if stream.Receive() {
			return Event(stream.Msg()).GetEvent(), nil
		}
		return nil, stream.Err()
	}}
	a.Cleanup(func() { watchdog.Stop(); cancel(); _ = stream.Close() })
	if s.step() && s.pid == 0 {
		a.Fatal("the first event is not the start")
	}
	return s
}

func (a *testAgent) start(request *processpb.StartRequest, headers ...string) *eventStream {
	a.Helper()
	return follow(a, a.processes.Start, request, headers...)
}

func (a *testAgent) spawn(script string, headers ...string) *eventStream {
	a.Helper()
	return a.start(&processpb.StartRequest{Process: bash(script), Stdin: new(false)}, headers...)
}

func (a *testAgent) connect(pid uint32) *eventStream {
	a.Helper()
	return follow(a, a.processes.Connect, &processpb.ConnectRequest{Process: byPid(pid)})
}

// run returns the output of a script that must succeed.
func (a *testAgent) run(script string, headers ...string) string {
	a.Helper()
	s := a.spawn(script, headers...).wait()
	if s.err != nil || s.end.GetExitCode() != 0 {
		a.Fatalf("%s: %v, %v: %s", script, s.err, s.end, s.stderr.String())
	}
	return s.stdout.String()
}

func (a *testAgent) kill(pid uint32) {
	a.Helper()
	must(a, a.processes.SendSignal, &processpb.SendSignalRequest{Process: byPid(pid), Signal: processpb.Signal_SIGNAL_SIGKILL})
}

// awaitDeath waits until the processes in a whitespace-separated list of pids have exited.
func (a *testAgent) awaitDeath(pids string) {
	a.Helper()
	for _, pid := range strings.Fields(pids) {
		_, err := strconv.Atoi(pid)
		a.ok(err)
		a.eventually(pid+" is dead", func() bool {
			stat, err := os.ReadFile("/proc/" + pid + "/stat")
			return err != nil || strings.Contains(string(stat), ") Z ")
		})
	}
}

func (s *eventStream) step() bool {
	event, err := s.receive()
	if event == nil {
		s.err = err
		return false
	}
	if s.end != nil {
		s.a.Fatalf("%v follows the end", event)
	}
	s.pid += event.GetStart().GetPid()
	s.end = event.GetEnd()
	if event.GetKeepalive() != nil {
		s.keepalives++
	}
	if piece := string(event.GetData().GetStdout()) + string(event.GetData().GetPty()); piece != "" {
		s.stdout.WriteString(piece)
		s.pieces = append(s.pieces, piece)
	}
	s.stderr.Write(event.GetData().GetStderr())
	return true
}

func (s *eventStream) wait() *eventStream {
	for s.step() {
		continue
	}
	return s
}

// await reads until the output contains text, and returns the output before it.
func (s *eventStream) await(text string) string {
	s.a.Helper()
	for {
		if before, _, found := strings.Cut(s.stdout.String(), text); found {
			return before
		}
		if !s.step() {
			s.a.Fatalf("no %q in %q, %q: %v, %v", text, s.stdout.String(), s.stderr.String(), s.end, s.err)
		}
	}
}

func (s *eventStream) typeIn(text string) {
	s.a.Helper()
	input := &processpb.ProcessInput{Input: &processpb.ProcessInput_Pty{Pty: []byte(text)}}
	must(s.a, s.a.processes.SendInput, &processpb.SendInputRequest{Process: byPid(s.pid), Input: input})
}

// mountDisk mounts a small tmpfs on a directory.
func (a *testAgent) mountDisk(name, size string) {
	a.Helper()
	a.ok(os.MkdirAll(a.path(name), 0o755), unix.Mount("tmpfs", a.path(name), "tmpfs", 0, "size="+size))
	a.Cleanup(func() { a.ok(unix.Unmount(a.path(name), unix.MNT_DETACH)) })
}

func (a *testAgent) exists(name string) bool {
	_, err := os.Lstat(a.path(name))
	return err == nil
}
