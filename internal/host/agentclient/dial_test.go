package agentclient

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"cubby/internal/host/runtime"
)

func TestDialIsRetriedOnlyAfterAHalt(t *testing.T) {
	for _, halt := range []time.Duration{0, 3 * dialTimeout / 2} {
		synctest.Test(t, func(t *testing.T) {
			acceptsAt, haltEnds := time.Now().Add(3*dialTimeout/2), time.Now().Add(halt)
			c := &Client{HaltedSince: func(at time.Time) bool { return at.Before(haltEnds) }}
			_, err := c.withDialTimeout(t.Context(), func(ctx context.Context) (runtime.Conn, error) {
				select {
				case <-time.After(time.Until(acceptsAt)):
					return nil, nil
				case <-ctx.Done():
					return nil, ctx.Err()
				}
			})
			if (err == nil) != (halt > 0) {
				t.Errorf("with a halt of %s: %v", halt, err)
			}
		})
	}
}
