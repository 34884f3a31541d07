package client

import (
	"context"
	"net/http"

	"cubby/internal/proto/rest"
)

// Nodes lists those of a cluster. A server on its own has none.
func (c *Client) Nodes(ctx context.Context) ([]rest.Node, error) {
	return fetch[[]rest.Node](ctx, c, http.MethodGet, "/api/nodes", nil)
}
