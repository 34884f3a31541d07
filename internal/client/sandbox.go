package client

import (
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
	return s.sendTo(agentapi.EnvdPort, req)
}

func (s *Sandbox) sendTo(port int, req *http.Request) (*http.Response, error) {
	req.Header.Set("E2b-Sandbox-Id", s.ID)
	req.Header.Set("E2b-Sandbox-Port", strconv.Itoa(port))
	req.Header.Set("X-Access-Token", s.token)
	if s.user != "" {
		req.SetBasicAuth(s.user, "")
	}
	return s.client.send(req)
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
