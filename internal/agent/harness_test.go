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
	"strings"
	"testing"
	"time"

	"connectrpc.com/connect"
	"go.uber.org/goleak"

	"cubby/internal/proto/controlpb"
	"cubby/internal/proto/controlpb/controlpbconnect"
	"cubby/internal/proto/filesystempb/filesystempbconnect"
	"cubby/internal/proto/jobpb/jobpbconnect"
	"cubby/internal/proto/processpb/processpbconnect"
)

const timeout = time.Minute

// The ids of the sandbox's default user. Without root, files can belong only to the user who runs the tests.
var userID, groupID = func() (int, int) {
	if os.Getuid() == 0 {
		return 54321, 54321
	}
	return os.Getuid(), os.Getgid()
}()

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// testAgent is the agent's server in this process, with a directory for its disk. Starting a command calls
// setgroups and setuid, so the tests that do are privileged.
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
	a.ok(os.Chmod(filepath.Dir(a.root), 0o755), os.Chmod(a.root, 0o755))
	a.ok(os.Mkdir(a.home, 0o755), os.Chown(a.home, userID, groupID))
	a.put("../etc/passwd", fmt.Sprintf("user:x:%d:%d::%s:/bin/bash\n", userID, groupID, a.home))
	a.put("../etc/group", fmt.Sprintf("user:x:%d:\nextra:x:777:other,user\n", groupID))

	envd, interpreter, control := a.listen("127.0.0.1:0"), a.listen("127.0.0.1:0"), a.listen("127.0.0.1:0")
	s := newServer(a.root, netip.MustParseAddr("127.0.0.1"))
	go func() { _ = s.serve(envd, interpreter, control) }()
	t.Cleanup(func() {
		s.peers.closeOthers(context.Background())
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

type unary[Req, Res any] = func(context.Context, *Req) (*Res, error)

func must[Req, Res any](a *testAgent, call unary[Req, Res], request *Req) *Res {
	a.Helper()
	response, err := call(a.Context(), request)
	a.ok(err)
	return response
}

func failsWith[Req, Res any](a *testAgent, code connect.Code, call unary[Req, Res], request *Req) {
	a.Helper()
	if _, err := call(a.Context(), request); err == nil || connect.CodeOf(err) != code {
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

func sequence(n int) string {
	var lines strings.Builder
	for i := 1; i <= n; i++ {
		fmt.Fprintln(&lines, i)
	}
	return lines.String()
}
