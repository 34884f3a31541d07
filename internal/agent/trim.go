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
	// quietTime without a finished request counts as being idle.
	quietTime = 5 * time.Second
	// trimAfterBytes of allocation make a collection worth its cost.
	trimAfterBytes = 1 << 20
)

// trimmer hands the agent's spare memory back once a burst of work is over. Go
// would keep it for minutes, in each of hundreds of idle sandboxes.
type trimmer struct {
	mu            sync.Mutex
	waiting, busy bool
	allocated     uint64
}

func (t *trimmer) watch(handler http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer t.noteWork()
		handler.ServeHTTP(w, r)
	})
}

func (t *trimmer) noteWork() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.busy = t.waiting; !t.waiting {
		t.waiting = true
		time.AfterFunc(quietTime, t.check)
	}
}

func (t *trimmer) check() {
	if t.due() {
		returnMemory()
	}
}

func returnMemory() {
	// Pooled buffers survive one collection.
	runtime.GC()
	debug.FreeOSMemory()
}

func (t *trimmer) due() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.waiting, t.busy = t.busy, false; t.waiting {
		time.AfterFunc(quietTime, t.check)
		return false
	}
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	if sample[0].Value.Uint64()-t.allocated < trimAfterBytes {
		return false
	}
	t.allocated = sample[0].Value.Uint64()
	return true
}
