package wait

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestDelaysDoubleUpToTheMaximumWithJitter(t *testing.T) {
	backoff, seen := Backoff{Min: time.Second, Max: 5 * time.Second}, map[time.Duration]bool{}
	for failures, want := range map[int]time.Duration{0: time.Second, 2: 4 * time.Second, 3: backoff.Max, 1000: backoff.Max} {
		for range 100 {
			delay := backoff.Delay(failures)
			seen[delay] = true
			if delay > want || delay < want*3/4 {
				t.Fatalf("after %d failures it waits %s", failures, delay)
			}
		}
	}
	if len(seen) < 100 {
		t.Errorf("there are only %d different delays", len(seen))
	}
}

func TestRetryStopsAtSuccessAFinalErrorOrTheDeadline(t *testing.T) {
	passing, final := errors.New("passing"), errors.New("final")
	for _, last := range []error{nil, final, passing} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			calls := 0
			err := Retry(ctx, Backoff{Min: time.Second}, func(err error) bool { return errors.Is(err, passing) }, func() error {
				if calls++; calls < 3 {
					return passing
				}
				return last
			})
			if !errors.Is(err, last) || (calls > 3) != errors.Is(last, passing) {
				t.Errorf("with %v last: %v after %d calls", last, err, calls)
			}
		})
	}
}
