package client

import (
	"context"
	"net/http"

	"cubby/internal/proto/rest"
)

// Verify has the server read all that it has stored.
func (c *Client) Verify(ctx context.Context) (rest.Verification, error) {
	return fetch[rest.Verification](ctx, c, http.MethodPost, "/api/verify", nil)
}
