package sandbox

import (
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/semaphore"
)

func TestAStalledTurnEndsByItselfAndOnlyOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		queue, began := turns{semaphore.NewWeighted(1), time.Second}, time.Now()
		endStalled, _ := queue.take(t.Context())
		end, err := queue.take(t.Context())
		if err != nil || time.Since(began) != time.Second {
			t.Fatalf("got %v after %s", err, time.Since(began))
		}
		if endStalled(); queue.free.TryAcquire(1) {
			t.Error("the stalled turn was given back twice")
		}
		if end(); !queue.free.TryAcquire(1) {
			t.Error("a turn was not given back")
		}
	})
}
