package agentclient

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"syscall"
	"testing/iotest"
	"time"

	"cubby/internal/host/runtime"
	"cubby/internal/proto/agentapi"
)

// Dial connects to a port of the machine, also one that is bound to its loopback
// only. If nothing listens, the error is syscall.ECONNREFUSED.
func (c *Client) Dial(ctx context.Context, port int) (runtime.Conn, error) {
	return c.withDialTimeout(ctx, func(ctx context.Context) (runtime.Conn, error) {
		conn, err := c.dialLink(ctx, port)
		if errors.Is(err, syscall.ECONNREFUSED) && port != agentapi.ControlPort && port != agentapi.EnvdPort {
			return c.tunnel(ctx, port)
		}
		return conn, err
	})
}

// withDialTimeout retries a dial that timed out while the host had the machine halted, since it could not respond.
func (c *Client) withDialTimeout(ctx context.Context, dial func(context.Context) (runtime.Conn, error)) (runtime.Conn, error) {
	for {
		began := time.Now()
		attempt, cancel := context.WithTimeout(ctx, dialTimeout)
		conn, err := dial(attempt)
		cancel()
		if err == nil || ctx.Err() != nil || time.Since(began) < dialTimeout || c.HaltedSince == nil || !c.HaltedSince(began) {
			return conn, err
		}
	}
}

// ErrLoopbackHidden is how DirectTransport reports a port that is closed, or open only on loopback.
var ErrLoopbackHidden = errors.New("nothing listens on the machine's own address")

func (c *Client) dialDirect(ctx context.Context, port int) (runtime.Conn, error) {
	conn, err := c.withDialTimeout(ctx, func(ctx context.Context) (runtime.Conn, error) { return c.dialLink(ctx, port) })
	if errors.Is(err, syscall.ECONNREFUSED) {
		return nil, ErrLoopbackHidden
	}
	return conn, err
}

// maxPendingDials bounds the cost of a listener that never accepts, since a dial outlives a cancelled request.
const maxPendingDials = 1024

func (c *Client) dialLink(ctx context.Context, port int) (runtime.Conn, error) {
	if port != agentapi.ControlPort && port != agentapi.EnvdPort {
		defer c.pendingDials.Add(-1)
		if c.pendingDials.Add(1) > maxPendingDials {
			return nil, fmt.Errorf("%d connections are waiting to be accepted", maxPendingDials)
		}
	}
	return c.link.Dial(ctx, port)
}

func (c *Client) tunnel(ctx context.Context, port int) (runtime.Conn, error) {
	conn, err := c.link.Dial(ctx, agentapi.ControlPort)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	fmt.Fprintf(conn, "CONNECT 127.0.0.1:%d HTTP/1.1\r\nHost: 127.0.0.1:%[1]d\r\n\r\n", port)
	// Read byte by byte, since what follows the header belongs to the caller.
	header := bufio.NewReader(iotest.OneByteReader(io.LimitReader(conn, 1024)))
	request := &http.Request{Method: http.MethodConnect}
	response, err := http.ReadResponse(header, request) //nolint:bodyclose // The body is the tunnel.
	if !stop() {
		return nil, context.Cause(ctx)
	}
	if err == nil && response.StatusCode != http.StatusOK {
		err = syscall.ECONNREFUSED
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}
