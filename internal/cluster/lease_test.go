package cluster

import (
	"context"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// However renewals are lost or delayed, a node acts exactly until a lease's length after it asked for the last that was granted.
func TestALeaseHoldsFromWhenItWasAskedFor(t *testing.T) {
	const length = 15 * time.Second
	for seed := range uint64(20) {
		synctest.Test(t, func(t *testing.T) {
			n, random, until := &Node{Config: Config{Lease: length}}, rand.New(rand.NewPCG(seed, 0)), time.Now().Add(length)
			n.lease.extend(time.Now(), length)
			defer n.lease.stop()
			var running atomic.Bool
			n.WatchLease(running.Store)
			work, _ := n.WithLease(context.Background())
			heldSince := time.Now()
			wait := func() {
				// The odd nanosecond keeps clear of the instant at which the lease ends.
				time.Sleep(time.Duration(random.ExpFloat64()*3)*time.Second + 1)
				synctest.Wait()
				held := time.Now().Before(until)
				if running.Load() != held || (n.CheckLease() == nil) != held || (work.Err() == nil) != held ||
					n.isSteady() && time.Since(heldSince) < length {
					t.Fatalf("seed %d: with %s left, sandboxes run: %v; CheckLease: %v; work: %v; steady: %v",
						seed, time.Until(until), running.Load(), n.CheckLease(), work.Err(), n.isSteady())
				}
			}
			for range 200 {
				asked := time.Now()
				wait()
				if random.IntN(3) > 0 {
					lapsed := time.Now().After(until)
					n.lease.extend(asked, length)
					until = asked.Add(length)
					if lapsed {
						work, _ = n.WithLease(context.Background()) //nolint:fatcontext // Each starts afresh.
						heldSince = time.Now()
					}
				}
				wait()
			}
		})
	}
}
