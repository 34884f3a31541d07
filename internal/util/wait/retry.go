package wait

import (
	"context"
	"math/rand/v2"
	"time"
)

// Backoff is a delay that doubles from Min to Max. With no Max it stays at Min.
type Backoff struct{ Min, Max time.Duration }

// Delay is how long to wait after the given number of earlier failures. It is shortened
// by up to a quarter at random, so that callers which failed together do not retry together.
func (b Backoff) Delay(failures int) time.Duration {
	delay := b.Min
	for ; failures > 0 && delay < b.Max; failures-- {
		delay = min(2*delay, b.Max)
	}
	return delay - rand.N(delay/4+1)
}

// Retry calls work until it succeeds, fails with an error that is not retryable, or ctx ends.
// It calls work at least once, and returns its last error.
func Retry(ctx context.Context, backoff Backoff, retryable func(error) bool, work func() error) error {
	for failures := 0; ; failures++ {
		err := work()
		if err == nil || !retryable(err) || For(ctx, backoff.Delay(failures)) != nil {
			return err
		}
	}
}

// Always makes Retry retry every error.
func Always(error) bool { return true }
