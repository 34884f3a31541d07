package client

import (
	"context"
	"net/http"

	"cubby/internal/proto/rest"
)

// SetNetwork replaces the whole network policy of a running sandbox.
func (c *Client) SetNetwork(ctx context.Context, id string, req rest.NetworkUpdate) error {
	return c.call(ctx, http.MethodPut, route("/sandboxes/%s/network", id), req, nil)
}

// NetworkDecisions lists what a sandbox tried to reach, latest last.
func (c *Client) NetworkDecisions(ctx context.Context, id string) ([]rest.NetworkDecision, error) {
	return fetch[[]rest.NetworkDecision](ctx, c, http.MethodGet, route("/api/sandboxes/%s/network", id), nil)
}
