package client

import (
	"context"
	"encoding/base64"
	"maps"
	"net/http"
	"strconv"

	"connectrpc.com/connect"

	"cubby/internal/proto/agentapi"
	"cubby/internal/proto/filesystempb/filesystempbconnect"
	"cubby/internal/proto/jobpb/jobpbconnect"
	"cubby/internal/proto/processpb/processpbconnect"
)

// maxMessageBytes bounds one response from an agent, which is untrusted.
const maxMessageBytes = 64 << 20

// Sandbox calls the agent of one sandbox. It never sends the API key.
type Sandbox struct {
	ID string

	client *Client
	token  string
	user   string
}

// Sandbox returns the handle for a sandbox's id and envdAccessToken.
func (c *Client) Sandbox(id, token string) *Sandbox {
	return &Sandbox{ID: id, client: c, token: token}
}

// As returns a handle that acts as a user. Empty means the template's default user.
func (s *Sandbox) As(user string) *Sandbox {
	other := *s
	other.user = user
	return &other
}

// Do sends a request to the sandbox's agent. Any status but 2xx is an error.
func (s *Sandbox) Do(req *http.Request) (*http.Response, error) {
	maps.Copy(req.Header, s.header(agentapi.EnvdPort))
	return s.client.send(req)
}

// header addresses a request to a port of the sandbox.
func (s *Sandbox) header(port int) http.Header {
	header := http.Header{"E2b-Sandbox-Id": {s.ID}, "E2b-Sandbox-Port": {strconv.Itoa(port)}, "X-Access-Token": {s.token}}
	if s.user != "" {
		header.Set("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(s.user+":")))
	}
	return header
}

var rpcOptions = connect.WithClientOptions(
	connect.WithReadMaxBytes(maxMessageBytes),
	// Compressing costs more than it saves on the links that we use.
	connect.WithAcceptCompression("gzip", nil, nil),
)

func (s *Sandbox) processes() processpbconnect.ProcessClient {
	return processpbconnect.NewProcessClient(s, s.client.url, rpcOptions)
}

func (s *Sandbox) jobs() jobpbconnect.JobsClient {
	return jobpbconnect.NewJobsClient(s, s.client.url, rpcOptions)
}

func (s *Sandbox) filesystem() filesystempbconnect.FilesystemClient {
	return filesystempbconnect.NewFilesystemClient(s, s.client.url, rpcOptions)
}

type agentMethod[Req, Resp any] = func(context.Context, *Req) (*Resp, error)

// callAgent makes one unary RPC. After an error the response is nil, on which protobuf's getters still work.
func callAgent[Req, Resp any](ctx context.Context, s *Sandbox, method agentMethod[Req, Resp], request *Req) (*Resp, error) {
	resp, err := method(ctx, request)
	if err != nil {
		return nil, s.rpcError(err)
	}
	return resp, nil
}

// retryAgent is callAgent that continues across lost connections.
func retryAgent[Req, Resp any](ctx context.Context, s *Sandbox, method agentMethod[Req, Resp], request *Req) (*Resp, error) {
	var resp *Resp
	err := s.retryRPC(ctx, nil, func(func()) (err error) {
		resp, err = callAgent(ctx, s, method, request)
		return err
	})
	return resp, err
}
