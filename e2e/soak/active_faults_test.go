//go:build soak

package soak

import (
	"os"
	"sync"
	"sync/atomic"
)

// activeFaults tracks the injected faults, so that every failed call can be attributed to a fault.
type activeFaults struct {
	outage, cleanStop, fullDisk, shortMemory faultWindow
	// trigger is the file that arms a crash point. The server removes it as it crashes.
	trigger atomic.Pointer[string]
	// killed holds the ids of sandboxes and tasks whose host processes were killed.
	killed sync.Map
}

// faultWindow counts the starts and ends of one kind of fault, so the count is odd while the fault lasts.
type faultWindow struct{ edges atomic.Int64 }

func (s *faultWindow) begin() (end func()) {
	s.edges.Add(1)
	return func() { s.edges.Add(1) }
}

// watch returns a function that reports whether the fault has been active at any time since the call.
func (s *faultWindow) watch() func() bool {
	from := s.edges.Load()
	return func() bool { return from%2 == 1 || s.edges.Load() != from }
}

// watchOutage is outage.watch, which also covers a server that may just have killed itself unnoticed.
func (w *activeFaults) watchOutage() func() bool {
	outage := w.outage.watch()
	return func() bool {
		trigger := w.trigger.Load()
		if trigger != nil {
			if _, err := os.Stat(*trigger); err != nil {
				return true
			}
		}
		return outage()
	}
}

func (w *activeFaults) wasKilled(id string) bool {
	_, killed := w.killed.Load(id)
	return killed
}
