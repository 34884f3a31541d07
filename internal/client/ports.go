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
	return fetch[rest.Port](ctx, c, http.MethodGet, route("/api/sandboxes/%s/ports/%s", id, strconv.Itoa(port)), nil)
}

// Forward joins conn to a TCP port of the sandbox until both directions have ended. It closes conn.
func (s *Sandbox) Forward(ctx context.Context, conn tunnel.Conn, port int) error {
	defer conn.Close()
	//nolint:bodyclose // The library owns the body.
	socket, resp, err := websocket.Dial(ctx, s.client.url, &websocket.DialOptions{
		HTTPClient:   s.client.http,
		Subprotocols: []string{tunnel.Protocol},
		HTTPHeader: http.Header{
			"E2b-Sandbox-Id": {s.ID}, "E2b-Sandbox-Port": {strconv.Itoa(port)}, "X-Access-Token": {s.token},
		},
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
