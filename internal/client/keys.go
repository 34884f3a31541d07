package client

import (
	"context"
	"net/http"

	"cubby/internal/proto/rest"
)

// CreateKey makes an API key. Only this response holds the key's text.
func (c *Client) CreateKey(ctx context.Context, req rest.NewKey) (rest.Key, error) {
	return fetch[rest.Key](ctx, c, http.MethodPost, "/api/keys", req)
}

// Keys lists the keys that are not revoked.
func (c *Client) Keys(ctx context.Context) ([]rest.Key, error) {
	return fetch[[]rest.Key](ctx, c, http.MethodGet, "/api/keys", nil)
}

// RevokeKey revokes the key with that name.
func (c *Client) RevokeKey(ctx context.Context, name string) error {
	return c.call(ctx, http.MethodDelete, route("/api/keys/%s", name), nil, nil)
}

// Profiles lists the profiles that this client's key may use, its default first.
func (c *Client) Profiles(ctx context.Context) ([]rest.Profile, error) {
	return fetch[[]rest.Profile](ctx, c, http.MethodGet, "/api/profiles", nil)
}
