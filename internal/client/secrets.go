package client

import (
	"context"

	"cubby/internal/proto/rest"
)

// CreateSecret stores a secret. It returns status 409 if the name is taken.
func (c *Client) CreateSecret(ctx context.Context, req rest.NewSecret) (rest.Secret, error) {
	return post[rest.Secret](ctx, c, "/secrets", req)
}

// UpdateSecret replaces the value of the secret with that name or id.
func (c *Client) UpdateSecret(ctx context.Context, name string, req rest.SecretUpdate) (rest.Secret, error) {
	return post[rest.Secret](ctx, c, route("/secrets/%s", name), req)
}

// Secret describes a secret, without its value.
func (c *Client) Secret(ctx context.Context, name string) (rest.Secret, error) {
	return get[rest.Secret](ctx, c, route("/secrets/%s", name))
}

// Secrets lists secrets, newest first.
func (c *Client) Secrets(ctx context.Context) ([]rest.Secret, error) {
	return fetchPages[rest.Secret](ctx, c, "/secrets", query())
}

func (c *Client) DeleteSecret(ctx context.Context, name string) error {
	return c.delete(ctx, route("/secrets/%s", name))
}

// Seal returns a placeholder that holds value, encrypted, for use in header rules for one host.
func (c *Client) Seal(ctx context.Context, host, value string) (string, error) {
	request := rest.NewSealedValue{Host: host, Value: value}
	sealed, err := post[rest.SealedValue](ctx, c, "/api/sealed-values", request)
	return sealed.Placeholder, err
}
