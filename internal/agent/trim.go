package agent

import (
	"net/http"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync/atomic"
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
	idle *time.Timer
	// allocated is the total of heap allocations at the last trim.
	allocated atomic.Uint64
}

func newTrimmer() *trimmer {
	t := new(trimmer)
	t.idle = time.AfterFunc(idleDelay, t.trim)
	t.idle.Stop()
	return t
}

func (t *trimmer) watch(handler http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer t.idle.Reset(idleDelay)
		handler.ServeHTTP(w, r)
	})
}

func (t *trimmer) trim() {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	if allocated := sample[0].Value.Uint64(); allocated-t.allocated.Load() >= trimAfterBytes {
		t.allocated.Store(allocated)
		freeOSMemory()
	}
}

func freeOSMemory() {
	// Buffers in a sync.Pool survive one garbage collection, so this runs two.
	runtime.GC()
	debug.FreeOSMemory()
}
