package client

import (
	"context"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"cubby/internal/proto/rest"
)

// Seconds rounds a duration up to the whole seconds that the API counts in.
func Seconds(d time.Duration) int {
	seconds := int(d / time.Second)
	if d%time.Second > 0 {
		seconds++
	}
	return seconds
}

func (c *Client) Create(ctx context.Context, req rest.NewSandbox) (*Sandbox, error) {
	return c.fetchSandbox(ctx, "/api/sandboxes", req)
}

// Connect is E2B's connect call: it resumes a sandbox if it is paused, and may extend its timeout but never shortens it.
func (c *Client) Connect(ctx context.Context, id string, req rest.ConnectRequest) (*Sandbox, error) {
	return c.fetchSandbox(ctx, route("/v2/sandboxes/%s/connect", id), req)
}

// Resume is Connect for a paused sandbox. It returns status 409 if the sandbox is running.
func (c *Client) Resume(ctx context.Context, id string, req rest.ConnectRequest) (*Sandbox, error) {
	return c.fetchSandbox(ctx, route("/sandboxes/%s/resume", id), req)
}

func (c *Client) fetchSandbox(ctx context.Context, path string, req any) (*Sandbox, error) {
	sandbox, err := post[rest.Sandbox](ctx, c, path, req)
	if err != nil {
		return nil, err
	}
	return c.Sandbox(sandbox.SandboxID, sandbox.EnvdAccessToken), nil
}

// Info describes a sandbox, token included, without resuming it or extending its timeout.
func (c *Client) Info(ctx context.Context, id string) (rest.SandboxDetail, error) {
	return get[rest.SandboxDetail](ctx, c, route("/sandboxes/%s", id))
}

// Filter selects sandboxes. Its zero value matches all.
type Filter struct {
	State    rest.SandboxState
	Template string
	Metadata map[string]string
}

// List returns the sandboxes that match, newest first.
func (c *Client) List(ctx context.Context, filter Filter) ([]rest.SandboxDetail, error) {
	form := url.Values{}
	for key, value := range filter.Metadata {
		form.Set(url.PathEscape(key), url.PathEscape(value))
	}
	values := query("state", string(filter.State), "template", filter.Template, "metadata", form.Encode())
	return fetchPages[rest.SandboxDetail](ctx, c, "/v2/sandboxes", values)
}

// Kill removes a sandbox, whatever its state.
func (c *Client) Kill(ctx context.Context, id string) error {
	return c.delete(ctx, route("/sandboxes/%s", id))
}

// SetTimeout makes a sandbox expire after the given time, counted from now.
func (c *Client) SetTimeout(ctx context.Context, id string, life time.Duration) error {
	return c.call(ctx, http.MethodPost, route("/sandboxes/%s/timeout", id), rest.TimeoutRequest{Timeout: new(Seconds(life))})
}

// Logs returns up to 1000 of a sandbox's events, from the millisecond of since
// on. The zero time means from the first.
func (c *Client) Logs(ctx context.Context, id string, since time.Time) ([]rest.LogEntry, error) {
	path := route("/sandboxes/%s/logs", id)
	if !since.IsZero() {
		path += "?start=" + strconv.FormatInt(since.UnixMilli(), 10)
	}
	logs, err := get[rest.SandboxLogs](ctx, c, path)
	return logs.LogEntries, err
}

// Newest returns the first page of all sandboxes.
func (c *Client) Newest(ctx context.Context) ([]rest.SandboxDetail, error) {
	return get[[]rest.SandboxDetail](ctx, c, "/v2/sandboxes")
}

// Execute runs a command or code in a sandbox that the server creates and cleans up. A failure or timeout of the
// command is reported in the response, not as an error.
func (c *Client) Execute(ctx context.Context, request rest.ExecuteRequest) (rest.ExecuteResponse, error) {
	return post[rest.ExecuteResponse](ctx, c, "/api/execute", request)
}
