//go:build soak

package soak

import (
	"context"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"cubby/e2e/harness"
	"cubby/internal/util/crashpoint"
)

const (
	meanFaultInterval = 4 * time.Second
	// armedFor is how long the load has to reach a crash point.
	armedFor = 20 * time.Second
)

// faults are caused one after another, by the test's own goroutine.
type faults struct {
	*soak
	random *rand.Rand
	// tries counts how often each crash point was armed, and crashes how often it was then reached.
	tries, crashes map[string]int
}

// causeFaults spares the server itself for the last quarter of the load, so that what it leaks adds up.
func (s *soak) causeFaults(load context.Context, random *rand.Rand) {
	f := &faults{s, random, map[string]int{}, map[string]int{}}
	for lastRestart := time.Now().Add(*duration * 3 / 4); ; {
		select {
		case <-time.After(time.Duration(random.ExpFloat64() * float64(meanFaultInterval))):
		case <-s.server.Exited():
			s.t.Error("the server has ended by itself")
			s.abort()
			s.server.Restart(s.t)
		case <-load.Done():
			s.t.Logf("crashed at %d of %d steps; not at %v", len(f.crashes), len(f.knownPoints()),
				slices.DeleteFunc(f.knownPoints(), func(point string) bool { return f.crashes[point] > 0 }))
			return
		}
		choices := []choice{{5, f.killHostProcess}, {2, func() { f.withFullDisk(func() {}) }}, {1, f.truncateCache},
			{2, func() { f.withShortMemory(3, func() {}) }}, {1, func() { f.withShortMemory(1, f.growASandbox) }},
		}
		if time.Now().Before(lastRestart) {
			choices = append(choices, choice{2, f.crash}, choice{12, f.crashAtAStep}, choice{1, f.restart},
				choice{1, func() { f.withFullDisk(f.crash) }},
				choice{1, f.changeCache})
		}
		choose(random, choices...)
	}
}

func (f *faults) record(what string) {
	f.count("fault: " + what)
	f.t.Log(time.Now().UTC().Format("15:04:05.000"), what)
}

func (f *faults) crash() {
	defer f.outage.begin()()
	f.record("server killed at random")
	f.server.Kill9(f.t)
	f.startAgain()
}

func (f *faults) restart() {
	defer f.outage.begin()()
	defer f.cleanStop.begin()()
	f.record("server stopped cleanly")
	f.server.Stop(f.t)
	f.startAgain()
}

func (f *faults) startAgain() {
	f.server.Restart(f.t)
	// A call on a connection to the old server would fail after the outage.
	f.api.Close()
}

func (f *faults) knownPoints() (points []string) {
	entries, err := os.ReadDir(f.points)
	harness.Must(f.t, err)
	for _, entry := range entries {
		points = append(points, entry.Name())
	}
	return points
}

// crashAtAStep has the server kill itself at the crash point that has been tried least.
func (f *faults) crashAtAStep() {
	points := f.knownPoints()
	f.random.Shuffle(len(points), func(i, j int) { points[i], points[j] = points[j], points[i] })
	point := slices.MinFunc(points, func(a, b string) int { return 4*f.crashes[a] + f.tries[a] - 4*f.crashes[b] - f.tries[b] })
	f.tries[point]++
	// The trigger is published before it is armed, so that clients can attribute every crash to it.
	trigger := filepath.Join(f.points, point+crashpoint.Armed)
	f.trigger.Store(&trigger)
	defer f.trigger.Store(nil)
	harness.Must(f.t, os.WriteFile(trigger, nil, 0o600))
	stops := strings.HasPrefix(point, "suspended.")
	if stops {
		defer f.cleanStop.begin()()
		harness.Must(f.t, syscall.Kill(f.server.PID(), syscall.SIGTERM))
	}
	await := func() {
		select {
		case <-f.server.Exited():
		case <-time.After(armedFor):
		}
	}
	if strings.HasPrefix(point, "swapped_out.") {
		f.withShortMemory(1, await)
	} else {
		await()
	}
	if reached := os.Remove(trigger) != nil; reached {
		f.crashes[point]++
		f.record("server killed at " + point)
	} else if !stops {
		return
	}
	defer f.outage.begin()()
	<-f.server.Exited()
	f.startAgain()
}
