package mcp

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"connectrpc.com/connect"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"cubby/internal/client"
	"cubby/internal/proto/jobpb"
	"cubby/internal/proto/jobpb/jobpbconnect"
	"cubby/internal/proto/processpb"
	"cubby/internal/proto/rest"
	"cubby/internal/util/apierr"
)

const (
	runningID = "aaaaaaaaaaaaaaaaaaaa"
	pausedID  = "bbbbbbbbbbbbbbbbbbbb"
	missingID = "cccccccccccccccccccc"
	jobPID    = 42
)

type args = map[string]any

// fakeAPI stands in for the server and for the agent of one running sandbox. A test may add routes.
type fakeAPI struct {
	*http.ServeMux
	jobs  fakeJobs
	files sync.Map
}

func newFakeAPI() *fakeAPI {
	api := &fakeAPI{ServeMux: http.NewServeMux()}
	api.Handle(jobpbconnect.NewJobsHandler(&api.jobs))
	running := rest.SandboxDetail{SandboxID: runningID, Alias: "base", State: rest.SandboxStateRunning}
	api.reply("GET /sandboxes/"+runningID, running)
	api.reply("GET /sandboxes/"+pausedID, rest.SandboxDetail{SandboxID: pausedID, State: rest.SandboxStatePaused})
	api.HandleFunc("POST /files", func(_ http.ResponseWriter, r *http.Request) {
		content, _ := io.ReadAll(r.Body)
		api.files.Store(r.URL.Query().Get("path"), string(content))
	})
	api.HandleFunc("GET /files", func(w http.ResponseWriter, r *http.Request) {
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(api.file(r.URL.Query().Get("path"))))
	})
	return api
}

func (api *fakeAPI) file(path string) string {
	content, _ := api.files.LoadOrStore(path, "")
	return content.(string)
}

// reply adds a route with a fixed JSON response, and returns a channel that holds the last request's body.
func (api *fakeAPI) reply(pattern string, response any) <-chan string {
	last := make(chan string, 1)
	api.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		select {
		case <-last:
		default:
		}
		select {
		case last <- string(body):
		default:
		}
		_ = json.NewEncoder(w).Encode(response)
	})
	return last
}

// fakeJobs ends every job at once, with the same output and exit code.
type fakeJobs struct {
	jobpbconnect.UnimplementedJobsHandler
	stdout   string
	exitCode int32

	mu   sync.Mutex
	keys []string
}

func (j *fakeJobs) end() *processpb.ProcessEvent_EndEvent {
	return &processpb.ProcessEvent_EndEvent{Exited: true, ExitCode: j.exitCode}
}

func (j *fakeJobs) Start(_ context.Context, r *jobpb.StartRequest) (*jobpb.StartResponse, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.keys = append(j.keys, r.GetKey())
	return &jobpb.StartResponse{Pid: jobPID}, nil
}

func (j *fakeJobs) Read(_ context.Context, r *jobpb.ReadRequest, s *connect.ServerStream[jobpb.ReadResponse]) error {
	offset := r.GetOffset()
	for data := range slices.Chunk([]byte(j.stdout[offset:]), 7001) {
		chunk := &jobpb.ReadResponse_Chunk{Offset: offset, Stream: jobpb.Stream_STREAM_STDOUT, Data: data}
		if err := s.Send(&jobpb.ReadResponse{Event: &jobpb.ReadResponse_Chunk_{Chunk: chunk}}); err != nil {
			return err
		}
		offset += uint64(len(data))
	}
	return s.Send(&jobpb.ReadResponse{Event: &jobpb.ReadResponse_End{End: j.end()}})
}

func (j *fakeJobs) List(context.Context, *jobpb.ListRequest) (*jobpb.ListResponse, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	list := &jobpb.ListResponse{}
	for _, key := range j.keys {
		list.Jobs = append(list.Jobs, &jobpb.JobInfo{Key: key, Pid: jobPID, NextOffset: uint64(len(j.stdout)), End: j.end()})
	}
	return list, nil
}

func (j *fakeJobs) Acknowledge(_ context.Context, r *jobpb.AcknowledgeRequest) (*jobpb.AcknowledgeResponse, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.keys = slices.DeleteFunc(j.keys, func(key string) bool { return r.GetEnd() && key == r.GetKey() })
	return &jobpb.AcknowledgeResponse{}, nil
}

// handlerFor serves MCP in front of api, as the server does. It rejects the key "wrong".
func handlerFor(api http.Handler) http.Handler {
	return NewHandler(func(r *http.Request) (*client.Client, error) {
		if r.Header.Get("X-API-Key") == "wrong" {
			return nil, apierr.New(apierr.Forbidden, "wrong key")
		}
		return client.InProcess(api, r, "key"), nil
	})
}

// toolClient is the official MCP client, connected over HTTP.
type toolClient struct {
	*sdk.ClientSession
	t *testing.T
}

func connectTo(t *testing.T, api http.Handler) toolClient {
	server := httptest.NewServer(handlerFor(api))
	t.Cleanup(server.Close)
	transport := &sdk.StreamableClientTransport{Endpoint: server.URL, HTTPClient: server.Client()}
	session, err := sdk.NewClient(&sdk.Implementation{Name: "test"}, nil).Connect(t.Context(), transport, nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = session.Close() })
	return toolClient{session, t}
}

// call returns a tool's text and whether it is an error, and decodes the structured result into out unless that is nil.
func (c toolClient) call(name string, arguments args, out any) (text string, isError bool) {
	c.t.Helper()
	result, err := c.CallTool(c.t.Context(), &sdk.CallToolParams{Name: name, Arguments: arguments})
	if err != nil {
		c.t.Fatalf("%s: %v", name, err)
	}
	if out != nil {
		encoded, _ := json.Marshal(result.StructuredContent)
		if err := json.Unmarshal(encoded, out); err != nil {
			c.t.Fatalf("%s: %v", name, err)
		}
	}
	return result.Content[0].(*sdk.TextContent).Text, result.IsError
}

func (c toolClient) mustCall(name string, arguments args, out any) string {
	c.t.Helper()
	text, isError := c.call(name, arguments, out)
	if isError {
		c.t.Fatalf("%s: %.500s", name, text)
	}
	return text
}

func (c toolClient) wantError(name string, arguments args, want string) {
	c.t.Helper()
	if text, isError := c.call(name, arguments, nil); !isError || !strings.Contains(text, want) {
		c.t.Errorf("%s %v: got %.500q, want an error with %q", name, arguments, text, want)
	}
}

// numberedLines returns count lines of 21 bytes, each with two characters of several bytes.
func numberedLines(count int) string {
	var text strings.Builder
	for i := range count {
		fmt.Fprintf(&text, "line %07d €😀\n", i)
	}
	return text.String()
}
