package harness

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strconv"
	"testing"

	"connectrpc.com/connect"

	"cubby/internal/proto/agentapi"
	"cubby/internal/proto/processpb"
	"cubby/internal/proto/processpb/processpbconnect"
)

// Sandbox is reached as the SDKs reach it, through the server's one port.
type Sandbox struct {
	ID           string `json:"sandboxID"`
	AccessToken  string `json:"envdAccessToken"`
	TrafficToken string `json:"trafficAccessToken"`

	server *Server
}

// Through binds a sandbox to its server. It is for a sandbox that the test itself decoded from a response.
func (sb *Sandbox) Through(server *Server) *Sandbox {
	sb.server = server
	return sb
}

// Result is how a command ended, in a sandbox or on the host.
type Result struct {
	Stdout, Stderr string
	ExitCode       int
	// Reason is the error that the agent reported.
	Reason string
}

func (r Result) String() string {
	return fmt.Sprintf("exit code %d %s\nstdout: %s\nstderr: %s", r.ExitCode, r.Reason, r.Stdout, r.Stderr)
}

// Run runs a script that must succeed as the default user, and returns what it printed.
func (sb *Sandbox) Run(t testing.TB, script string) string {
	t.Helper()
	result := sb.Exec(t, "", script)
	if result.ExitCode != 0 {
		t.Fatalf("%s: %s", script, result)
	}
	return result.Stdout
}

// Exec runs a script in a login shell, whatever its exit code. An empty user is the default one.
func (sb *Sandbox) Exec(t testing.TB, user, script string) Result {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 5*Timeout)
	defer cancel()
	result, err := sb.TryExec(ctx, user, script)
	if err != nil {
		t.Fatalf("%s: %v\nstdout: %s\nstderr: %s", script, err, result.Stdout, result.Stderr)
	}
	return result
}

// TryExec is Exec for other goroutines, and for calls that are meant to fail.
func (sb *Sandbox) TryExec(ctx context.Context, user, script string) (Result, error) {
	request := &processpb.StartRequest{
		Process: &processpb.ProcessConfig{Cmd: "/bin/bash", Args: []string{"-l", "-c", script}},
		Stdin:   new(false),
	}
	ctx, call := connect.NewClientContext(ctx)
	maps.Copy(call.RequestHeader(), sb.Header())
	if user != "" {
		call.RequestHeader().Set("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(user+":")))
	}
	client := processpbconnect.NewProcessClient(sb.server.HTTP, sb.server.URL, connect.WithProtoJSON())
	stream, err := client.Start(ctx, request)
	if err != nil {
		return Result{}, err
	}
	defer stream.Close()
	var stdout, stderr []byte
	var result Result
	err = errors.New("the stream closed before the command ended")
	for stream.Receive() {
		event := stream.Msg().GetEvent()
		stdout = append(stdout, event.GetData().GetStdout()...)
		stderr = append(stderr, event.GetData().GetStderr()...)
		if end := event.GetEnd(); end != nil {
			result.ExitCode, result.Reason, err = int(end.GetExitCode()), end.GetError(), nil
		}
	}
	result.Stdout, result.Stderr = string(stdout), string(stderr)
	if stream.Err() != nil {
		err = stream.Err()
	}
	return result, err
}

// Header returns the headers that route a request to this sandbox's agent, and authenticate it.
func (sb *Sandbox) Header() http.Header {
	return http.Header{
		"E2b-Sandbox-Id":   {sb.ID},
		"E2b-Sandbox-Port": {strconv.Itoa(agentapi.EnvdPort)},
		"X-Access-Token":   {sb.AccessToken},
	}
}

// Request prepares a request to the sandbox's agent, for the server's Send or HTTP.
func (sb *Sandbox) Request(t testing.TB, method, path string, body io.Reader) *http.Request {
	t.Helper()
	request, err := http.NewRequest(method, sb.server.URL+path, body)
	Must(t, err)
	request.Header = sb.Header()
	return request
}

// Kill deletes the sandbox.
func (sb *Sandbox) Kill(t testing.TB) {
	t.Helper()
	sb.server.Call(t, http.MethodDelete, "/sandboxes/"+sb.ID, nil, nil)
}
