package client

import (
	"context"
	"net/http"

	"cubby/internal/proto/rest"
)

// Execute runs a command or code in a sandbox that the server provides and
// cleans up. One that fails or times out is no error here: see the answer.
func (c *Client) Execute(ctx context.Context, request rest.ExecuteRequest) (rest.ExecuteResponse, error) {
	return fetch[rest.ExecuteResponse](ctx, c, http.MethodPost, "/api/execute", request)
}

// EndSession destroys the sandbox of one of this key's sessions, if it has one.
func (c *Client) EndSession(ctx context.Context, session string) error {
	return c.call(ctx, http.MethodDelete, route("/api/execute/sessions/%s", session), nil, nil)
}
