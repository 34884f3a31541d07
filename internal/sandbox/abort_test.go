package sandbox

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"cubby/internal/sandbox/capacity"
)

func TestTheOldestStartForAClientIsAbortedLast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var pending pendingStarts
		outcomes := make([]error, 3)
		for i, urgency := range []urgency{forPool, forClient, forClient} {
			go func() {
				outcomes[i] = pending.run(t.Context(), urgency, func(ctx context.Context) error {
					<-ctx.Done()
					return errors.New("the driver was killed")
				})
			}()
			synctest.Wait()
		}
		marks := capacity.WatermarksOf(8 << 30)
		pending.abort(hostMemory{free: marks.Critical - 1, Watermarks: marks})
		synctest.Wait()
		if outcomes[1] != nil || !errors.Is(outcomes[0], errStartAborted) || !errors.Is(outcomes[2], errStartAborted) {
			t.Fatalf("with little memory: %v", outcomes)
		}
		pending.abort(hostMemory{Watermarks: marks})
		synctest.Wait()
		if !errors.Is(outcomes[1], errStartAborted) || len(pending.starts) > 0 {
			t.Fatalf("with none: %v, and %d are pending", outcomes, len(pending.starts))
		}
	})
}

func TestAnAbortedStartIsRepeatedOnlyWhileThatIsQuick(t *testing.T) {
	for each, want := range map[time.Duration]int{time.Second: maxStartAttempts, 50 * time.Second: 2, 2 * time.Minute: 1} {
		synctest.Test(t, func(t *testing.T) {
			attempts := 0
			_, err := retryAborted(func() (any, error) {
				attempts++
				time.Sleep(each)
				return nil, errStartAborted
			})
			if attempts != want || !errors.Is(err, errStartAborted) {
				t.Errorf("with attempts of %s: %v after %d, want %d", each, err, attempts, want)
			}
		})
	}
}
