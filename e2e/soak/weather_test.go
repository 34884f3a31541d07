//go:build soak

package soak

import (
	"os"
	"sync"
	"sync/atomic"
)

// weather says which faults there are, so that no call fails without one to excuse it.
type weather struct {
	outage, cleanStop, fullDisk, shortMemory spell
	// trigger is the file that arms a crash point. The server removes it as it crashes.
	trigger atomic.Pointer[string]
	// doomed holds the ids of sandboxes and tasks whose host processes were killed.
	doomed sync.Map
}

// spell counts the starts and ends of one kind of fault, so it is odd during one.
type spell struct{ edges atomic.Int64 }

func (s *spell) begin() (end func()) {
	s.edges.Add(1)
	return func() { s.edges.Add(1) }
}

// watch gives a way to ask whether the fault has held at any time from now on.
func (s *spell) watch() func() bool {
	from := s.edges.Load()
	return func() bool { return from%2 == 1 || s.edges.Load() != from }
}

// watchOutage is the outage's watch, for a server that may just have killed itself unnoticed.
func (w *weather) watchOutage() func() bool {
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

func (w *weather) isDoomed(id string) bool {
	_, doomed := w.doomed.Load(id)
	return doomed
}
