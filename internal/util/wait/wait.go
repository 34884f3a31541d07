// Package wait lets time pass for no longer than a context lasts.
package wait

import (
	"context"
	"time"
)

// For sleeps, and gives the context's error if that ends first.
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
