package client

import (
	"context"
	"io"
	"net/http"

	"cubby/internal/proto/rest"
)

// Nodes lists the nodes of a cluster. A single server has none.
func (c *Client) Nodes(ctx context.Context) ([]rest.Node, error) {
	return get[[]rest.Node](ctx, c, "/api/nodes")
}

// Health returns nil if sandboxes can be created.
func (c *Client) Health(ctx context.Context) error {
	return c.call(ctx, http.MethodGet, "/health", nil)
}

func (c *Client) Pools(ctx context.Context) ([]rest.Pool, error) {
	return get[[]rest.Pool](ctx, c, "/api/pools")
}

// Runtimes lists the runtimes, and whether the server can run each.
func (c *Client) Runtimes(ctx context.Context) ([]rest.Runtime, error) {
	return get[[]rest.Runtime](ctx, c, "/api/runtimes")
}

// Verify makes the server check all of its stored data for damage.
func (c *Client) Verify(ctx context.Context) (rest.Verification, error) {
	return post[rest.Verification](ctx, c, "/api/verify", nil)
}

// OpenBackup streams a backup from a server. header holds the backup token. The caller closes the stream.
func OpenBackup(ctx context.Context, serverURL string, header http.Header) (io.ReadCloser, error) {
	c, err := New(serverURL, "")
	if err != nil {
		return nil, err
	}
	// A backup holds every secret, and must pass through no proxy.
	c.http.Transport.(*http.Transport).Proxy = nil
	return c.open(ctx, http.MethodGet, "/api/backup", header, nil)
}
