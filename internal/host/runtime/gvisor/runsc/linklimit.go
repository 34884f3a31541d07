package runsc

import (
	"sync"
	"sync/atomic"

	"gvisor.dev/gvisor/pkg/atomicbitops"
)

// linkLimit bounds hard links. It rarely counts them, since that walks every file. Between counts
// it assumes that each removed name was a link, so the limit can be exceeded by up to recountAfter.
type linkLimit struct {
	limit int64
	// made is the last count plus the links created since.
	made *atomicbitops.Int64
	// removals counts the names removed since the last count.
	removals atomic.Int64
	counting sync.Mutex
}

// start takes a counter that is saved with the machine.
func (l *linkLimit) start(limit int64, made *atomicbitops.Int64) {
	l.limit, l.made = limit, made
	// The removals before a save are not known.
	l.removals.Store(l.recountAfter())
}

func (l *linkLimit) recountAfter() int64 { return l.limit / 64 }

func (l *linkLimit) allowsMore(count func() int64) bool {
	l.counting.Lock()
	defer l.counting.Unlock()
	if l.made.Load() >= l.limit && l.removals.Load() >= l.recountAfter() {
		l.removals.Store(0)
		l.made.Store(count())
	}
	return l.made.Load()-l.removals.Load() < l.limit
}
