package runsc

import (
	"sync"
	"sync/atomic"

	"gvisor.dev/gvisor/pkg/atomicbitops"
)

// linkLimit bounds hard links, and seldom counts them, since that walks every
// file. Between counts it takes each removed name for a link, so the limit can
// be passed by as many as recountAfter.
type linkLimit struct {
	most int64
	// made is the last count, and the links made since.
	made *atomicbitops.Int64
	// removals are those since the last count.
	removals atomic.Int64
	counting sync.Mutex
}

// start is given a number that is saved with the machine.
func (l *linkLimit) start(most int64, made *atomicbitops.Int64) {
	l.most, l.made = most, made
	// The removals before a save are not known.
	l.removals.Store(l.recountAfter())
}

func (l *linkLimit) recountAfter() int64 { return l.most / 64 }

func (l *linkLimit) hasRoom(count func() int64) bool {
	l.counting.Lock()
	defer l.counting.Unlock()
	if l.made.Load() >= l.most && l.removals.Load() >= l.recountAfter() {
		l.removals.Store(0)
		l.made.Store(count())
	}
	return l.made.Load()-l.removals.Load() < l.most
}
