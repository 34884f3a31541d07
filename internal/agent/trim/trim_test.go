package trim

import (
	"math"
	"runtime"
	"testing"
	"testing/synctest"
	"time"
)

var garbage []byte

func collectorIsOff() bool { return int64(readMetric("/gc/gogc:percent")) < 0 }

func TestTheCollectorIsOffFromATrimUntilMemoryGrows(t *testing.T) {
	var trimmer Trimmer
	trimmer.Trim()
	trimmer.Trim()
	cycles := readMetric("/gc/cycles/total:gc-cycles")
	for range 32 {
		garbage = make([]byte, 32<<10)
		runtime.Gosched()
	}
	if !collectorIsOff() || readMetric("/gc/cycles/total:gc-cycles") != cycles {
		t.Fatal("a megabyte after a trim was enough for a collection")
	}

	for allocated := 0; collectorIsOff() || readMetric("/gc/gomemlimit:bytes") != math.MaxInt64; allocated += len(garbage) {
		if allocated > 100*idleHeadroom {
			t.Fatal("the collector stays off, or under its limit")
		}
		garbage = make([]byte, 1<<20)
		time.Sleep(time.Millisecond)
	}
}

func TestATrimWaitsForAnIdleAgent(t *testing.T) {
	for name, interrupt := range map[string]func(*Trimmer){
		"a request": (*Trimmer).schedule,
		"a resume":  (*Trimmer).Postpone,
		"a jump of the clock": func(t *Trimmer) {
			t.mu.Lock()
			defer t.mu.Unlock()
			t.due = t.due.Add(-time.Hour)
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			var trimmer Trimmer
			trimsAfter := func(wait time.Duration) int {
				time.Sleep(wait)
				synctest.Wait()
				trimmer.mu.Lock()
				defer trimmer.mu.Unlock()
				return trimmer.trims
			}
			trimmer.schedule()
			time.Sleep(idleDelay - time.Second)
			interrupt(&trimmer)
			if trims := trimsAfter(2 * time.Second); trims != 0 {
				t.Errorf("a trim closely followed %s", name)
			}
			if trims := trimsAfter(time.Hour); trims != 1 {
				t.Errorf("%d trims followed %s", trims, name)
			}
		})
	}
}
