// Package trim returns the agent's free heap to the kernel after a burst of requests. Go would keep that memory
// for minutes, in each of hundreds of idle sandboxes.
//
// It also keeps collections out of the first command after a restore, where the clock jumps and every timer is due.
// Go collects every two minutes unless its collector is off, so a trim turns it off, under a memory limit. The
// collection that this limit causes turns it on again.
package trim

import (
	"math"
	"net/http"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync"
	"time"
)

const (
	// The agent is idle once no request has finished for idleDelay.
	idleDelay = 5 * time.Second
	// A timer that fires more than maxLateness late has slept through a pause.
	maxLateness = 200 * time.Millisecond
	// A garbage collection is worth its cost once trimAfterBytes have been allocated.
	trimAfterBytes = 1 << 20
	// idleHeadroom is how much a trimmed agent may grow before its next collection.
	idleHeadroom = 8 << 20

	defaultGCPercent = 100
)

// Trimmer controls the collector of the whole process. Its zero value is ready to use.
type Trimmer struct {
	mu   sync.Mutex
	idle *time.Timer
	due  time.Time
	// allocated is the total of heap allocations at the last trim.
	allocated uint64
	// trims numbers the trims. collectorOff is true if there has been no collection since the last.
	trims        int
	collectorOff bool
}

// Watch schedules a trim for when the handler has been idle.
func (t *Trimmer) Watch(handler http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer t.schedule()
		handler.ServeHTTP(w, r)
	})
}

func (t *Trimmer) schedule() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.due = time.Now().Add(idleDelay)
	if t.idle == nil {
		t.idle = time.AfterFunc(idleDelay, t.check)
	} else {
		t.idle.Reset(idleDelay)
	}
}

// Postpone restarts the wait for a trim, if one is scheduled.
func (t *Trimmer) Postpone() {
	t.mu.Lock()
	scheduled := t.idle != nil && t.idle.Stop()
	t.mu.Unlock()
	if scheduled {
		t.schedule()
	}
}

func (t *Trimmer) check() {
	t.mu.Lock()
	late := time.Since(t.due) > maxLateness
	worthwhile := !t.collectorOff || readMetric("/gc/heap/allocs:bytes")-t.allocated >= trimAfterBytes
	t.mu.Unlock()
	switch {
	case !worthwhile:
	case late:
		t.schedule()
	default:
		t.Trim()
	}
}

// Trim frees all garbage, and leaves the collector off.
func (t *Trimmer) Trim() {
	// Buffers in a sync.Pool survive one garbage collection, so this runs two.
	runtime.GC()
	debug.FreeOSMemory()

	t.mu.Lock()
	defer t.mu.Unlock()
	t.trims++
	t.collectorOff, t.allocated = true, readMetric("/gc/heap/allocs:bytes")
	held := readMetric("/memory/classes/total:bytes") - readMetric("/memory/classes/heap/released:bytes")
	debug.SetMemoryLimit(int64(held) + idleHeadroom)
	debug.SetGCPercent(-1)
	// The next collection frees this object. It is a pointer, since Go allocates small plain values in groups.
	runtime.AddCleanup(new(*byte), t.collected, t.trims)
}

// collected turns the collector on, unless the collection was that of a later trim.
func (t *Trimmer) collected(afterTrim int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if afterTrim == t.trims {
		t.collectorOff = false
		debug.SetGCPercent(defaultGCPercent)
		debug.SetMemoryLimit(math.MaxInt64)
	}
}

func readMetric(name string) uint64 {
	sample := []metrics.Sample{{Name: name}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}
