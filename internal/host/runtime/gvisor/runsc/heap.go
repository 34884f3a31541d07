package runsc

import (
	"math"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"sync/atomic"
	"time"

	"cubby/internal/host/runtime/gvisor"
)

// smallHeap is not worth a trim, which would slow the first command after a resume.
const smallHeap = 64 << 20

// manageHeap handles the server's signals. By default Go lets garbage
// grow as large as the live heap, and the guest would be charged for it.
func manageHeap(allowance int64, status *gvisor.Status) {
	signals := make(chan os.Signal, 16)
	signal.Notify(signals, gvisor.TrimSignal, gvisor.SaveSignal)
	collected := make(chan struct{}, 1)
	notifyOfCollections(collected)
	go func() {
		// A start may be a restore, so the heap grows freely as in a save.
		free := true
		for {
			select {
			case <-collected:
			case received := <-signals:
				free = received == gvisor.SaveSignal
				if !free {
					if readMetric("/memory/classes/total:bytes")-readMetric("/memory/classes/heap/released:bytes") > smallHeap {
						trim()
					}
					atomic.AddUint32(&status.Trims, 1)
				}
			}
			limit := int64(math.MaxInt64)
			if !free {
				// Under a limit close to the live heap, Go would collect garbage continuously.
				limit = max(allowance, (readMetric("/gc/heap/live:bytes")+smallHeap/2)*5/4)
			}
			// Setting the limit stops the world.
			if limit != readMetric("/gc/gomemlimit:bytes") {
				debug.SetMemoryLimit(limit)
			}
		}
	}()
}

func notifyOfCollections(collected chan<- struct{}) {
	// With a pointer in it, the object shares its block with no other.
	runtime.AddCleanup(new(*byte), func(collected chan<- struct{}) {
		select {
		case collected <- struct{}{}:
		default:
		}
		notifyOfCollections(collected)
	}, collected)
}

func readMetric(name string) int64 {
	sample := []metrics.Sample{{Name: name}}
	metrics.Read(sample)
	return int64(sample[0].Value.Uint64())
}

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
