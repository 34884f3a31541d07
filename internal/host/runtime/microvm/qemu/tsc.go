package qemu

import (
	"sync"
	"time"

	sentrytime "gvisor.dev/gvisor/pkg/sentry/time"
)

// hostCounterKHz returns the frequency of the host's TSC, which an emulated processor passes through.
var hostCounterKHz = sync.OnceValue(func() int64 {
	began, first := readCounter()
	time.Sleep(100 * time.Millisecond)
	ended, last := readCounter()
	return int64(float64(last-first) / ended.Sub(began).Seconds() / 1000)
})

// readCounter takes the tightest of a few readings, since the thread may be preempted in the middle of one.
func readCounter() (at time.Time, cycles sentrytime.TSCValue) {
	least := time.Hour
	for range 16 {
		before := time.Now()
		reading := sentrytime.Rdtsc()
		if took := time.Since(before); took < least {
			least, at, cycles = took, before, reading
		}
	}
	return at, cycles
}
