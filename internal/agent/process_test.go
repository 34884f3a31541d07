//go:build privileged

package agent

import (
	"encoding/base64"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"

	"cubby/internal/proto/controlpb"
	"cubby/internal/proto/processpb"
)

func as(user string) []string {
	return []string{"Authorization", "Basic " + base64.StdEncoding.EncodeToString([]byte(user+":"))}
}

func terminal(cols, rows uint32) *processpb.PTY {
	return &processpb.PTY{Size: &processpb.PTY_Size{Cols: cols, Rows: rows}}
}

func (a *testAgent) shell() *eventStream {
	config := &processpb.ProcessConfig{Cmd: "bash", Args: []string{"--norc", "-i"}}
	return a.start(&processpb.StartRequest{Process: config, Pty: terminal(80, 24)})
}

func stdin(text string) *processpb.ProcessInput {
	return &processpb.ProcessInput{Input: &processpb.ProcessInput_Stdin{Stdin: []byte(text)}}
}

func TestCommandReportsOutputAndStatus(t *testing.T) {
	a := startAgent(t)
	s := a.spawn("echo out; echo err > /dev/stderr; exit 3").wait()
	a.equal([]any{s.stdout.String(), s.stderr.String(), s.err}, []any{"out\n", "err\n", nil})
	a.equal([]any{s.end.GetExitCode(), s.end.GetExited(), s.end.GetStatus(), s.end.GetError()},
		[]any{3, true, "exit status 3", "exit status 3"})
	a.equal(a.spawn("true").wait().end.Error == nil, true)
	a.equal(a.connect(s.pid).wait().end.GetExitCode(), 3)
}

func TestCommandGetsItsUserDirectoryAndEnvironment(t *testing.T) {
	a := startAgent(t)
	t.Setenv("AGENTS_OWN", "leaked")
	a.equal(a.run("id -u; id -G; pwd; echo $USER $AGENTS_OWN"), fmt.Sprintf("%d\n%[1]d 777\n%s\nuser\n", userID, a.home))

	must(a, a.control.Init, &controlpb.InitRequest{DefaultUser: "user", DefaultWorkdir: a.root,
		Env: map[string]string{"A": "sandbox", "B": "sandbox"}})
	config := bash("echo $A $B $PWD")
	config.Envs = map[string]string{"B": "request"}
	a.equal(a.start(&processpb.StartRequest{Process: config}).wait().stdout.String(), "sandbox request "+a.root+"\n")
	a.equal(a.run("id -u", as("root")...), "0\n")

	a.equal(connect.CodeOf(a.spawn("true", as("late")...).err), connect.CodeUnauthenticated)
	a.put("../etc/passwd", a.get("../etc/passwd")+"late:x:54322:54322::/:/bin/sh\n")
	a.equal(a.run("id -u", as("late")...), "54322\n")
}

func TestBadCommandsFailWithTheCause(t *testing.T) {
	a := startAgent(t)
	for cause, config := range map[string]*processpb.ProcessConfig{
		"is empty":        nil,
		"no such program": {Cmd: "no-such-thing"},
		"no such file":    {Cmd: "/no/such/thing"},
		"does not exist":  {Cmd: "true", Cwd: new("missing")},
		"not a directory": {Cmd: "true", Cwd: new("/bin/bash")},
		"hold a NUL":      bash("echo \x00"),
		"in a file":       bash(strings.Repeat("x", 4<<20)),
		"the variable":    {Cmd: "true", Envs: map[string]string{"A=B": ""}},
	} {
		err := a.start(&processpb.StartRequest{Process: config}).err
		a.equal(connect.CodeOf(err), connect.CodeInvalidArgument)
		a.contains(err.Error(), cause)
	}
}

func TestEventsNeverSplitACharacter(t *testing.T) {
	a := startAgent(t)
	a.equal(a.spawn(`printf '\xe2'; sleep .2; printf '\x82\xac'`).wait().pieces, []string{"€"})
	a.equal(a.run(`printf '\xff\x00\xe2\x82'`), "\xff\x00\xe2\x82")
}

func TestAllOutputComesBeforeTheEnd(t *testing.T) {
	a := startAgent(t)
	want := sequence(100000)
	for range 20 {
		a.equal(a.run("seq 100000"), want)
	}
}

func TestCommandsLeaveNoDescriptors(t *testing.T) {
	a := startAgent(t)
	count := func() int {
		entries, err := os.ReadDir("/proc/self/fd")
		a.ok(err)
		return len(entries)
	}
	a.run("true")
	before := count()
	for range 20 {
		a.start(&processpb.StartRequest{Process: bash("true")}).wait()
		a.start(&processpb.StartRequest{Process: bash("true"), Pty: terminal(1, 1)}).wait()
		a.start(&processpb.StartRequest{Process: &processpb.ProcessConfig{Cmd: "/missing"}}).wait()
	}
	a.eventually("descriptors are closed", func() bool { a.http.CloseIdleConnections(); return count() <= before })
}

func TestBackgroundChildOutlivesItsCommand(t *testing.T) {
	a := startAgent(t)
	a.equal(a.run("(until [ -e go ]; do sleep .02; done; seq 100000 && touch survived) & echo hi"), "hi\n")
	a.put("go", "")
	a.eventually("the child has written", func() bool { return a.exists("survived") })
}

func TestSoleSlowReaderBlocksTheCommandAndLosesNothing(t *testing.T) {
	a := startAgent(t)
	s := a.spawn("(until [ -e go ]; do sleep .02; done) & seq 5000000; touch finished")
	time.Sleep(500 * time.Millisecond)
	a.equal(a.exists("finished"), false)
	a.equal(s.wait().stdout.String(), sequence(5000000))
	a.put("go", "")
	a.awaitDeath(a.run(fmt.Sprintf("grep -l ') . [0-9]* %d ' /proc/[0-9]*/stat 2>/dev/null | cut -d/ -f3", s.pid)))
}

func TestStalledReaderDoesNotBlockOthers(t *testing.T) {
	a := startAgent(t)
	stalled := a.spawn("yes")
	fast := a.connect(stalled.pid)
	for fast.stdout.Len() < 24<<20 {
		a.equal(fast.step(), true)
	}
	a.kill(fast.pid)
	a.equal(connect.CodeOf(stalled.wait().err), connect.CodeResourceExhausted)
	a.equal(fast.wait().end.GetStatus(), "signal: killed")
}

func TestCommandContinuesWithNoReader(t *testing.T) {
	a := startAgent(t)
	a.spawn("head -c 100000000 /dev/zero && touch finished").disconnect()
	a.eventually("the command has finished", func() bool { return a.exists("finished") })
}

const family = `sleep 300 & echo $!; setsid sleep 300 & echo $!; (set -m; sleep 300 & echo $!); echo ready; wait`

func TestKillEndsTheWholeTree(t *testing.T) {
	a := startAgent(t)
	s := a.start(&processpb.StartRequest{Process: bash(family), Tag: new("family")})
	children := s.await("ready")
	a.equal(must(a, a.processes.List, &processpb.ListRequest{}).GetProcesses()[0].GetTag(), "family")
	byTag := &processpb.ProcessSelector{Selector: &processpb.ProcessSelector_Tag{Tag: "family"}}
	kill := &processpb.SendSignalRequest{Process: byTag}
	failsWith(a, connect.CodeUnimplemented, a.processes.SendSignal, kill)
	kill.Signal = processpb.Signal_SIGNAL_SIGKILL
	must(a, a.processes.SendSignal, kill)
	a.equal(len(must(a, a.processes.List, &processpb.ListRequest{}).GetProcesses()), 0)
	failsWith(a, connect.CodeNotFound, a.processes.SendSignal, kill)
	end := s.wait().end
	a.equal([]any{end.GetExitCode(), end.GetExited(), end.GetError()}, []any{-1, false, "signal: killed"})
	a.awaitDeath(children)
}

func TestTerminationCanBeCaught(t *testing.T) {
	a := startAgent(t)
	s := a.spawn("trap 'exit 7' TERM; echo ready; while :; do sleep .05; done")
	s.await("ready")
	must(a, a.processes.SendSignal, &processpb.SendSignalRequest{Process: byPid(s.pid), Signal: processpb.Signal_SIGNAL_SIGTERM})
	a.equal(s.wait().end.GetExitCode(), 7)
}

func TestTimeoutEndsTheWholeTree(t *testing.T) {
	a := startAgent(t)
	request := envelope(`{"process":{"cmd":"bash","args":["-c","(` + family + `) > pids"]}}`)
	status, _, body := a.request("POST", "/process.Process/Start", request,
		"Content-Type", "application/connect+json", "Connect-Timeout-Ms", "2500", "Keepalive-Ping-Interval", "1")
	a.equal(status, 200)
	a.contains(body, `"keepalive"`)
	a.contains(body, `"deadline_exceeded"`)
	a.awaitDeath(strings.TrimSuffix(a.get("pids"), "ready\n"))
}

func envelope(message string) *strings.Reader {
	return strings.NewReader(string([]byte{0, 0, 0, byte(len(message) >> 8), byte(len(message))}) + message)
}

func TestStdin(t *testing.T) {
	a := startAgent(t)
	a.equal(a.run("cat"), "")

	s := a.start(&processpb.StartRequest{Process: bash("cat; sleep 300")})
	must(a, a.processes.SendInput, &processpb.SendInputRequest{Process: byPid(s.pid), Input: stdin("one ")})
	stream, err := a.processes.StreamInput(t.Context())
	a.ok(err)
	start := &processpb.StreamInputRequest_StartEvent{Process: byPid(s.pid)}
	data := &processpb.StreamInputRequest_DataEvent{Input: stdin("two")}
	a.ok(
		stream.Send(&processpb.StreamInputRequest{Event: &processpb.StreamInputRequest_Start{Start: start}}),
		stream.Send(&processpb.StreamInputRequest{Event: &processpb.StreamInputRequest_Data{Data: data}}),
	)
	s.await("one two")
	_, err = stream.CloseAndReceive()
	a.ok(err)
	must(a, a.processes.CloseStdin, &processpb.CloseStdinRequest{Process: byPid(s.pid)})
	failsWith(a, connect.CodeInternal, a.processes.SendInput,
		&processpb.SendInputRequest{Process: byPid(s.pid), Input: stdin("late")})
	a.kill(s.pid)
}

func TestTerminal(t *testing.T) {
	a := startAgent(t)
	s := a.shell()
	s.typeIn("stty size\n")
	s.await("24 80")
	must(a, a.processes.Update, &processpb.UpdateRequest{Process: byPid(s.pid), Pty: terminal(100, 30)})
	failsWith(a, connect.CodeInvalidArgument, a.processes.CloseStdin, &processpb.CloseStdinRequest{Process: byPid(s.pid)})
	s.disconnect()

	s = a.connect(s.pid)
	s.typeIn("sh -c 'stty size; exec sleep 300'\n")
	s.await("30 100")
	s.typeIn("\x03")
	s.await("^C")
	s.typeIn("exit 5\n")
	a.equal(s.wait().end.GetExitCode(), 5)
}
