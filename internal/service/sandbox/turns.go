package sandbox

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
)

// turns keep a burst from making every request in it slow.
type turns struct {
	free *semaphore.Weighted
	// longest ends the turn, and not the work, of a machine that drags it out to keep others waiting.
	longest time.Duration
}

func (t turns) take(ctx context.Context) (end func(), err error) {
	if err := t.free.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	release := sync.OnceFunc(func() { t.free.Release(1) })
	overdue := time.AfterFunc(t.longest, release)
	return func() { overdue.Stop(); release() }, nil
}
