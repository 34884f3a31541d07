package client

import (
	"context"
	"net/http"

	"cubby/internal/proto/rest"
)

// Execute runs a command or code in a sandbox that the server creates and cleans up. A failure or timeout of the
// command is reported in the response, not as an error.
func (c *Client) Execute(ctx context.Context, request rest.ExecuteRequest) (rest.ExecuteResponse, error) {
	return fetch[rest.ExecuteResponse](ctx, c, http.MethodPost, "/api/execute", request)
}

// EndSession destroys the sandbox of one of this key's sessions, if it has one.
func (c *Client) EndSession(ctx context.Context, session string) error {
	return c.call(ctx, http.MethodDelete, route("/api/execute/sessions/%s", session), nil, nil)
}
