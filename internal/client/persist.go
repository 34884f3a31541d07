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
	// Timeout is how long a command waits for a server or sandbox that does not answer.
	Timeout = 10 * time.Minute

	// A call that lasts this long had reached the agent: a dead link fails sooner.
	longCall = time.Minute

	firstRetry   = 20 * time.Millisecond
	slowestRetry = time.Second
)

// ErrGone says that a sandbox ended while it was in use.
var ErrGone = errors.New("the sandbox has ended")

// persist repeats a call to the agent until it is answered, the sandbox is gone
// or Patience runs out. A long call reports an answer early through inTouch.
func (s *Sandbox) persist(ctx context.Context, lost func(error), call func(inTouch func()) error) error {
	if lost == nil {
		lost = func(error) {}
	}
	var lostAt time.Time
	inTouch := func() {
		if !lostAt.IsZero() {
			lostAt = time.Time{}
			lost(nil)
		}
	}
	for {
		began := time.Now()
		err := s.rpcError(call(inTouch))
		if time.Since(began) > longCall {
			inTouch()
		}
		if err == nil {
			inTouch()
			return nil
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if !transient(err) {
			return err
		}
		switch info, infoErr := s.client.Info(ctx, s.ID); {
		case IsNotFound(infoErr):
			return fmt.Errorf("%w: `cubby sandbox logs %s` says why", ErrGone, s.ID)
		case infoErr == nil && info.State == rest.SandboxStatePaused:
			err = fmt.Errorf("the sandbox is paused (`cubby sandbox resume %s` continues it)", s.ID)
		}
		if lostAt.IsZero() {
			lostAt = time.Now()
			lost(err)
		}
		waited := time.Since(lostAt)
		if waited > Timeout {
			return fmt.Errorf("gave up after %v: %w", Timeout, err)
		}
		if err := wait.For(ctx, min(max(waited/2, firstRetry), slowestRetry)); err != nil {
			return err
		}
	}
}

// transient reports whether the way to the agent failed, as opposed to the agent refusing.
func transient(err error) bool {
	if refusal, ok := errors.AsType[*Error](err); ok {
		switch refusal.Status {
		case http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
			return true
		case http.StatusConflict: // The sandbox is changing state.
			return refusal.Code != "already_exists"
		}
	}
	_, unreachable := errors.AsType[*UnreachableError](err)
	return unreachable
}
