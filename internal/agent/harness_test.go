package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"
	"go.uber.org/goleak"

	"cubby/internal/proto/controlpb"
	"cubby/internal/proto/controlpb/controlpbconnect"
	"cubby/internal/proto/filesystempb/filesystempbconnect"
	"cubby/internal/proto/jobpb/jobpbconnect"
	"cubby/internal/proto/processpb"
	"cubby/internal/proto/processpb/processpbconnect"
)

const (
	userID  = 54321
	timeout = time.Minute
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// testAgent is the agent's server in this process, with a folder for its disk.
// It runs real processes as other users, so the tests need root.
type testAgent struct {
	*testing.T
	root, home           string
	envdURL, controlAddr string

	http      *http.Client
	processes processpbconnect.ProcessClient
	files     filesystempbconnect.FilesystemClient
	jobs      jobpbconnect.JobsClient
	control   controlpbconnect.ControlClient
}

func startAgent(t *testing.T) *testAgent {
	t.Helper()
	a := &testAgent{T: t, root: t.TempDir(), http: &http.Client{Transport: &http.Transport{DisableCompression: true}}}
	a.home = filepath.Join(a.root, "home")
	a.ok(os.Chmod(filepath.Dir(a.root), 0o755), os.Chmod(a.root, 0o755), os.Mkdir(a.home, 0o755), os.Chown(a.home, userID, userID))
	a.put("../etc/passwd", fmt.Sprintf("user:x:%d:%[1]d::%s:/bin/bash\n", userID, a.home))
	a.put("../etc/group", fmt.Sprintf("user:x:%d:\nextra:x:777:other,user\n", userID))

	envd, interpreter, control := a.listen("127.0.0.1:0"), a.listen("127.0.0.1:0"), a.listen("127.0.0.1:0")
	s := newServer(a.root, netip.MustParseAddr("127.0.0.1"))
	go func() { _ = s.serve(envd, interpreter, control) }()
	t.Cleanup(func() {
		s.gate.closeOthers(context.Background())
		a.http.CloseIdleConnections()
	})

	a.envdURL, a.controlAddr = "http://"+envd.Addr().String(), control.Addr().String()
	a.processes = processpbconnect.NewProcessClient(a.http, a.envdURL, connect.WithProtoJSON())
	a.files = filesystempbconnect.NewFilesystemClient(a.http, a.envdURL, connect.WithProtoJSON())
	a.jobs = jobpbconnect.NewJobsClient(a.http, a.envdURL)
	a.control = controlpbconnect.NewControlClient(a.http, "http://"+a.controlAddr)
	must(a, a.control.Init, &controlpb.InitRequest{DefaultUser: "user"})
	return a
}

func (a *testAgent) listen(address string) net.Listener {
	listener, err := (&net.ListenConfig{}).Listen(a.Context(), "tcp", address)
	a.ok(err)
	a.Cleanup(func() { _ = listener.Close() })
	return listener
}

func (a *testAgent) ok(errs ...error) {
	a.Helper()
	if err := errors.Join(errs...); err != nil {
		a.Fatal(err)
	}
}

func (a *testAgent) equal(got, want any) {
	a.Helper()
	if got, want := fmt.Sprint(got), fmt.Sprint(want); got != want {
		a.Fatalf("got %.300q (%d bytes), want %.300q (%d bytes)", got, len(got), want, len(want))
	}
}

func (a *testAgent) contains(text, part string) {
	a.Helper()
	if !strings.Contains(text, part) {
		a.Fatalf("%.300q does not contain %q", text, part)
	}
}

func (a *testAgent) eventually(what string, condition func() bool) {
	a.Helper()
	for deadline := time.Now().Add(timeout); !condition(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			a.Fatalf("gave up waiting until %s", what)
		}
	}
}

func (a *testAgent) path(name string) string { return filepath.Join(a.home, name) }

func (a *testAgent) put(name, content string) {
	a.Helper()
	a.ok(os.MkdirAll(filepath.Dir(a.path(name)), 0o755), os.WriteFile(a.path(name), []byte(content), 0o644))
}

func (a *testAgent) get(name string) string {
	a.Helper()
	content, err := os.ReadFile(a.path(name))
	a.ok(err)
	return string(content)
}

func (a *testAgent) exists(name string) bool {
	_, err := os.Lstat(a.path(name))
	return err == nil
}

type unary[Req, Res any] = func(context.Context, *connect.Request[Req]) (*connect.Response[Res], error)

func must[Req, Res any](a *testAgent, call unary[Req, Res], request *Req) *Res {
	a.Helper()
	response, err := call(a.Context(), connect.NewRequest(request))
	a.ok(err)
	return response.Msg
}

func refused[Req, Res any](a *testAgent, code connect.Code, call unary[Req, Res], request *Req) {
	a.Helper()
	if _, err := call(a.Context(), connect.NewRequest(request)); err == nil || connect.CodeOf(err) != code {
		a.Fatalf("got %v, want %v", err, code)
	}
}

// request makes a plain HTTP request to the envd port. Headers are pairs of name and value.
func (a *testAgent) request(method, target string, body io.Reader, headers ...string) (int, http.Header, string) {
	a.Helper()
	request, err := http.NewRequestWithContext(a.Context(), method, a.envdURL+target, body)
	a.ok(err)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response, err := a.http.Do(request)
	a.ok(err)
	content, err := io.ReadAll(response.Body)
	a.ok(err, response.Body.Close())
	return response.StatusCode, response.Header, string(content)
}

// session is a client's view of one stream of process events.
type session struct {
	a       *testAgent
	receive func() (*processpb.ProcessEvent, error)
	hangUp  context.CancelFunc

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
}](a *testAgent, call func(context.Context, *connect.Request[Req]) (*connect.ServerStreamForClient[Res], error), message *Req, headers ...string) *session {
	a.Helper()
	ctx, cancel := context.WithCancel(a.Context())
	request := connect.NewRequest(message)
	for i := 0; i < len(headers); i += 2 {
		request.Header().Set(headers[i], headers[i+1])
	}
	stream, err := call(ctx, request)
	a.ok(err)
	watchdog := time.AfterFunc(timeout, cancel)
	s := &session{a: a, hangUp: cancel, receive: func() (*processpb.ProcessEvent, error) {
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

func (a *testAgent) start(request *processpb.StartRequest, headers ...string) *session {
	a.Helper()
	return follow(a, a.processes.Start, request, headers...)
}

func (a *testAgent) spawn(script string, headers ...string) *session {
	a.Helper()
	return a.start(&processpb.StartRequest{Process: bash(script), Stdin: new(false)}, headers...)
}

func (a *testAgent) connect(pid uint32) *session {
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

// awaitDeath waits for the processes whose pids are in a text.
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

func (s *session) step() bool {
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

func (s *session) wait() *session {
	for s.step() {
		continue
	}
	return s
}

// await reads until the output holds a text, and returns what came before it.
func (s *session) await(text string) string {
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

func (s *session) typeIn(text string) {
	s.a.Helper()
	input := &processpb.ProcessInput{Input: &processpb.ProcessInput_Pty{Pty: []byte(text)}}
	must(s.a, s.a.processes.SendInput, &processpb.SendInputRequest{Process: byPid(s.pid), Input: input})
}
