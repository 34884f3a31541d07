package agent

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"

	"connectrpc.com/connect"

	"cubby/internal/agent/rpc"
	"cubby/internal/proto/controlpb"
	"cubby/internal/proto/processpb"
	"cubby/internal/proto/processpb/processpbconnect"
)

const warmTag = "cubby-warm-up"

// directClient calls a handler in process, since the agent's ports reject connections from inside the sandbox.
type directClient struct{ handler http.Handler }

func (c directClient) Do(r *http.Request) (*http.Response, error) {
	recorder := httptest.NewRecorder()
	c.handler.ServeHTTP(recorder, r)
	return recorder.Result(), r.Body.Close()
}

// Warm runs a command as an SDK would, and then a Python cell. Whatever the first of each loads and initialises, in
// the agent and in the kernel, is then part of the memory snapshot.
func (s *server) Warm(ctx context.Context, _ *controlpb.WarmRequest) (*controlpb.WarmResponse, error) {
	defer s.processes.Forget(warmTag)
	client := processpbconnect.NewProcessClient(directClient{s.envd}, "http://localhost", connect.WithProtoJSON())
	events, err := client.Start(ctx, &processpb.StartRequest{
		Process: &processpb.ProcessConfig{Cmd: "/bin/bash", Args: []string{"-l", "-c", "echo"}, Cwd: new("/")},
		Tag:     new(warmTag),
		Stdin:   new(false),
	})
	if err == nil {
		// The exit status is ignored: it depends on the user's shell profile.
		for events.Receive() {
			continue
		}
		err = errors.Join(events.Err(), events.Close())
	}
	if err != nil {
		return nil, rpc.Errorf(connect.CodeFailedPrecondition, "run a login shell: %s", rpc.Message(err))
	}
	// A template with a broken Jupyter kernel still runs commands, and its first cell reports the error.
	if err := s.interpreter.Warm(ctx); err != nil {
		slog.Warn("the Python kernel is not warm", "error", err)
	}
	// The first warm-up comes before a snapshot, and every clone would carry its garbage.
	s.firstWarmUp.Do(s.trimmer.Trim)
	return &controlpb.WarmResponse{}, nil
}
