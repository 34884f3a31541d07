package agent

import (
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
	// A garbage collection is worth its cost once trimAfterBytes have been allocated.
	trimAfterBytes = 1 << 20
)

// trimmer returns the agent's free heap to the kernel after a burst of requests. Go would keep that memory for
// minutes, in each of hundreds of idle sandboxes.
type trimmer struct {
	mu sync.Mutex
	// scheduled is true while a check is pending, and busy if a request has finished since it was scheduled.
	scheduled, busy bool
	// allocated is the total of heap allocations at the last trim.
	allocated uint64
}

func (t *trimmer) watch(handler http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer t.requestFinished()
		handler.ServeHTTP(w, r)
	})
}

func (t *trimmer) requestFinished() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.scheduled {
		t.busy = true
		return
	}
	t.scheduled = true
	time.AfterFunc(idleDelay, t.check)
}

func (t *trimmer) check() {
	if t.due() {
		freeOSMemory()
	}
}

func freeOSMemory() {
	// Buffers in a sync.Pool survive one garbage collection, so this runs two.
	runtime.GC()
	debug.FreeOSMemory()
}

func (t *trimmer) due() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.busy {
		t.busy = false
		time.AfterFunc(idleDelay, t.check)
		return false
	}
	t.scheduled = false
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	if sample[0].Value.Uint64()-t.allocated < trimAfterBytes {
		return false
	}
	t.allocated = sample[0].Value.Uint64()
	return true
}
