package runsc

import (
	"runtime"
	"runtime/debug"
	"time"
)

// trimAfterStart hands back the memory that starting up took. An idle Go program
// would keep it for minutes, in each of hundreds of sandboxes. The delay keeps
// the work out of a burst of starts, and out of a sandbox's first command.
func trimAfterStart() {
	runtime.MemProfileRate = 0
	// Collecting rarely until then saves a tenth of a restore, and costs half a megabyte for good.
	usual := debug.SetGCPercent(400)
	time.AfterFunc(8*time.Second, func() {
		debug.SetGCPercent(usual)
		// Pooled buffers survive one collection.
		runtime.GC()
		debug.FreeOSMemory()
	})
}
