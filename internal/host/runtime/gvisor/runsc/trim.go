package runsc

import (
	"runtime"
	"runtime/debug"
	"time"
)

// trimLater releases the memory that start-up used. An idle Go program would keep it for minutes, in each of
// hundreds of sandboxes. The delay keeps the work out of a burst of starts, and out of a sandbox's first command.
func trimLater() {
	time.AfterFunc(8*time.Second, func() {
		debug.SetGCPercent(100)
		trim()
	})
}

func trim() {
	// Pooled buffers survive one collection.
	runtime.GC()
	debug.FreeOSMemory()
}

// collectRarely makes garbage collection rarer, which saves a tenth of a
// restore's time. In gVisor's kernel it permanently costs half a megabyte.
func collectRarely() { debug.SetGCPercent(400) }
