package runsc

import (
	"reflect"
	"sync"
	"sync/atomic"
	"unsafe"

	"gvisor.dev/gvisor/pkg/sentry/memmap"
	"gvisor.dev/gvisor/pkg/sentry/pgalloc"
)

// cancelLoad panics if a read of the range has begun.
//
//go:linkname cancelLoad gvisor.dev/gvisor/pkg/sentry/pgalloc.(*asyncMemoryFileLoad).cancelWasteLoad
func cancelLoad(load unsafe.Pointer, pages memmap.FileRange)

// skipLoading keeps gVisor's background loader from reading those parts of spans that it has not reached.
// The loader goes in order, except for pages that somebody waits for, so no task may have run yet.
func skipLoading(memory *pgalloc.MemoryFile, spans []span) {
	field := private(reflect.ValueOf(memory), "asyncPageLoad", "v")
	pointer := atomic.LoadPointer((*unsafe.Pointer)(field.Addr().UnsafePointer()))
	if pointer == nil {
		return
	}
	load := reflect.NewAt(memoryFileLoadType(), pointer)
	// The loader holds this lock while it begins reads.
	lock := privatePointer[sync.Locker](load, "pf", "amflsMu")
	lock.Lock()
	defer lock.Unlock()
	for unread := range within(spans, memmap.FileRange{Start: private(load, "minUnstarted").Uint(), End: 1<<64 - 1}) {
		cancelLoad(pointer, unread.FileRange)
	}
}

// memoryFileLoadType finds gVisor's asyncMemoryFileLoad, as the type that its atomic.Pointer loads.
func memoryFileLoadType() reflect.Type {
	field, _ := reflect.TypeFor[pgalloc.MemoryFile]().FieldByName("asyncPageLoad")
	load, _ := reflect.PointerTo(field.Type).MethodByName("Load")
	return load.Type.Out(0).Elem()
}
