package client

import (
	"context"
	"net/http"
	"strconv"

	"github.com/coder/websocket"

	"cubby/internal/proto/rest"
	"cubby/internal/proto/tunnel"
)

// Port returns the address at which a sandbox's port is reached.
func (c *Client) Port(ctx context.Context, id string, port int) (rest.Port, error) {
	return get[rest.Port](ctx, c, route("/api/sandboxes/%s/ports/%s", id, strconv.Itoa(port)))
}

// Forward joins conn to a TCP port of the sandbox until both directions have ended. It closes conn.
func (s *Sandbox) Forward(ctx context.Context, conn tunnel.Conn, port int) error {
	defer conn.Close()
	//nolint:bodyclose // The library owns the body.
	socket, resp, err := websocket.Dial(ctx, s.client.url, &websocket.DialOptions{
		HTTPClient:   s.client.http,
		Subprotocols: []string{tunnel.Protocol},
		HTTPHeader:   s.header(port),
	})
	if err == nil {
		return tunnel.Join(ctx, socket, conn)
	}
	_ = conn.SetLinger(0)
	if resp != nil && resp.StatusCode != http.StatusSwitchingProtocols {
		return readError(resp)
	}
	return &UnreachableError{URL: s.client.url, Cause: err}
}

// SetNetwork replaces the whole network policy of a running sandbox.
func (c *Client) SetNetwork(ctx context.Context, id string, req rest.NetworkUpdate) error {
	return c.call(ctx, http.MethodPut, route("/sandboxes/%s/network", id), req)
}

// NetworkDecisions lists what a sandbox tried to reach, latest last.
func (c *Client) NetworkDecisions(ctx context.Context, id string) ([]rest.NetworkDecision, error) {
	return get[[]rest.NetworkDecision](ctx, c, route("/api/sandboxes/%s/network", id))
}
