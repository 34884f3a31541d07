package machine

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

// limiter bounds how many starts or saves run at once, so that a burst does not make every one of them slow.
type limiter struct {
	slots *semaphore.Weighted
	// After maxHold a slot is released while its operation continues, so that a slow guest cannot starve others.
	maxHold time.Duration
}

func newLimiter(slots int, maxHold time.Duration) limiter {
	return limiter{semaphore.NewWeighted(int64(slots)), maxHold}
}

func (l limiter) acquire(ctx context.Context) (release func(), err error) {
	if err := l.slots.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	free := sync.OnceFunc(func() { l.slots.Release(1) })
	overdue := time.AfterFunc(l.maxHold, free)
	return func() { overdue.Stop(); free() }, nil
}
