package client

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"cubby/internal/proto/rest"
	"cubby/internal/util/wait"
)

const (
	// ReconnectTimeout is how long a command waits for a server or sandbox that does not respond.
	ReconnectTimeout = 10 * time.Minute

	// A call that lasts this long had reached the agent: a dead connection fails sooner.
	longCall = time.Minute
)

var reconnectBackoff = wait.Backoff{Min: 20 * time.Millisecond, Max: time.Second}

// ErrGone says that a sandbox ended while it was in use.
var ErrGone = errors.New("the sandbox has ended")

// reconnect repeats attempt while it asks for a retry, until one outage has lasted ReconnectTimeout. An attempt calls
// connected when it gets a response, which ends the outage and resets the backoff. lost may be nil; see ExecOptions.Lost.
func reconnect(ctx context.Context, lost func(error), attempt func(connected func()) (retry bool, err error)) error {
	if lost == nil {
		lost = func(error) {}
	}
	var lostAt time.Time
	failures := 0
	connected := func() {
		if failures > 0 {
			failures = 0
			lost(nil)
		}
	}
	for {
		retry, err := attempt(connected)
		if !retry {
			return err
		}
		if failures == 0 {
			lostAt = time.Now()
			lost(err)
		}
		if time.Since(lostAt) > ReconnectTimeout {
			return fmt.Errorf("gave up after %v: %w", ReconnectTimeout, err)
		}
		if err := wait.For(ctx, reconnectBackoff.Delay(failures)); err != nil {
			return err
		}
		failures++
	}
}

// retryRPC is reconnect for a call to the agent. It also stops when the sandbox is gone.
func (s *Sandbox) retryRPC(ctx context.Context, lost func(error), call func(connected func()) error) error {
	return reconnect(ctx, lost, func(connected func()) (bool, error) {
		began := time.Now()
		err := s.rpcError(call(connected))
		if err == nil || time.Since(began) > longCall {
			connected()
		}
		if err != nil && ctx.Err() != nil {
			return false, ctx.Err()
		}
		if !transient(err) {
			return false, err
		}
		info, infoErr := s.client.Info(ctx, s.ID)
		switch {
		case IsNotFound(infoErr):
			return false, fmt.Errorf("%w: `cubby sandbox logs %s` says why", ErrGone, s.ID)
		case infoErr == nil && info.State == rest.SandboxStatePaused:
			return true, fmt.Errorf("the sandbox is paused (`cubby sandbox resume %s` continues it)", s.ID)
		}
		return true, err
	})
}

// transient reports whether err is worth a retry: the connection to the agent failed, and the agent did not reject the call.
func transient(err error) bool {
	if apiErr, ok := errors.AsType[*Error](err); ok {
		switch apiErr.Status {
		case http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
			return true
		case http.StatusConflict: // The sandbox is changing state.
			return apiErr.Code != "already_exists"
		}
	}
	_, unreachable := errors.AsType[*UnreachableError](err)
	return unreachable
}
