package client

import (
	"context"
	"net/http"

	"cubby/internal/proto/rest"
)

// CreateSecret stores a secret. It returns status 409 if the name is taken.
func (c *Client) CreateSecret(ctx context.Context, req rest.NewSecret) (rest.Secret, error) {
	return fetch[rest.Secret](ctx, c, http.MethodPost, "/secrets", req)
}

// UpdateSecret replaces the value of the secret with that name or id.
func (c *Client) UpdateSecret(ctx context.Context, name string, req rest.SecretUpdate) (rest.Secret, error) {
	return fetch[rest.Secret](ctx, c, http.MethodPost, route("/secrets/%s", name), req)
}

// Secret describes a secret, without its value.
func (c *Client) Secret(ctx context.Context, name string) (rest.Secret, error) {
	return fetch[rest.Secret](ctx, c, http.MethodGet, route("/secrets/%s", name), nil)
}

// Secrets lists secrets, newest first.
func (c *Client) Secrets(ctx context.Context) ([]rest.Secret, error) {
	return fetchPages[rest.Secret](ctx, c, "/secrets", query())
}

// DeleteSecret removes a secret.
func (c *Client) DeleteSecret(ctx context.Context, name string) error {
	return c.call(ctx, http.MethodDelete, route("/secrets/%s", name), nil, nil)
}

// Seal returns a placeholder that holds value, encrypted, for use in header rules for one host.
func (c *Client) Seal(ctx context.Context, host, value string) (string, error) {
	request := rest.NewSealedValue{Host: host, Value: value}
	sealed, err := fetch[rest.SealedValue](ctx, c, http.MethodPost, "/api/sealed-values", request)
	return sealed.Placeholder, err
}
