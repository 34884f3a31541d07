package sandbox

import (
	"context"
	"sync/atomic"
	"time"
)

// activity says how much a sandbox would mind being saved to disk.
type activity struct {
	// since is when it got its machine.
	since time.Time
	// last is when it last had traffic or used the CPU, in Unix nanoseconds.
	last atomic.Int64
	// requests counts those that are open, which a save would cut.
	requests atomic.Int32
}

func (a *activity) mark() { a.last.Store(time.Now().UnixNano()) }

// track counts a request until its context ends.
func (a *activity) track(request context.Context) {
	a.mark()
	a.requests.Add(1)
	context.AfterFunc(request, func() {
		a.mark()
		a.requests.Add(-1)
	})
}
