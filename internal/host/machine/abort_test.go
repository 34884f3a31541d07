package machine

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"

	"cubby/internal/host/capacity"
)

func TestTheOldestStartIsAbortedLast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var pending pendingStarts
		outcomes := make([]error, 3)
		for i := range outcomes {
			go func() {
				outcomes[i] = pending.run(t.Context(), func(ctx context.Context) error {
					<-ctx.Done()
					return errors.New("the driver was killed")
				})
			}()
			synctest.Wait()
		}
		marks := capacity.WatermarksOf(8 << 30)
		pending.abort(hostMemory{free: marks.Critical - 1, Watermarks: marks})
		synctest.Wait()
		if outcomes[0] != nil || !errors.Is(outcomes[1], errStartAborted) || !errors.Is(outcomes[2], errStartAborted) {
			t.Fatalf("with little memory: %v", outcomes)
		}
		pending.abort(hostMemory{Watermarks: marks})
		synctest.Wait()
		if !errors.Is(outcomes[0], errStartAborted) || len(pending.cancels) > 0 {
			t.Fatalf("with none: %v, and %d are pending", outcomes, len(pending.cancels))
		}
	})
}
