// Package wait provides sleeps, periodic loops and retries that end with a context.
package wait

import (
	"context"
	"time"
)

// For sleeps, and returns the context's error if the context ends first.
func For(ctx context.Context, length time.Duration) error {
	select {
	case <-time.After(length):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Every does work after each interval, until the context ends.
func Every(ctx context.Context, interval time.Duration, work func()) {
	for ticks := time.Tick(interval); ; work() {
		select {
		case <-ticks:
		case <-ctx.Done():
			return
		}
	}
}

// NowAndEvery is Every, with a first round at once.
func NowAndEvery(ctx context.Context, interval time.Duration, work func()) {
	work()
	Every(ctx, interval, work)
}

// Signal wakes one loop. Notifications that come while the loop is busy count as one.
type Signal chan struct{}

func NewSignal() Signal { return make(Signal, 1) }

// Notify never blocks.
func (s Signal) Notify() {
	select {
	case s <- struct{}{}:
	default:
	}
}
