package machine

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestAStalledSlotIsReleasedByItselfAndOnlyOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		queue, began := newLimiter(1, time.Second), time.Now()
		endStalled, _ := queue.acquire(t.Context())
		end, err := queue.acquire(t.Context())
		if err != nil || time.Since(began) != time.Second {
			t.Fatalf("got %v after %s", err, time.Since(began))
		}
		endStalled()
		if queue.slots.TryAcquire(1) {
			t.Error("the stalled slot was given back twice")
		}
		end()
		if !queue.slots.TryAcquire(1) {
			t.Error("a slot was not given back")
		}
	})
}
