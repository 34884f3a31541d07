package bench

import (
	"fmt"
	"io"
	"net/http"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"cubby/internal/model"
	"cubby/internal/util/wait"
)

const (
	// Sleepers are created in batches, and only while fewer than maxAwake have yet to fall asleep.
	sleeperBatch = 50
	maxAwake     = 150
	// sleepTimeout is the longest that may pass with no sandbox falling asleep.
	sleepTimeout   = time.Minute
	scrapeInterval = 250 * time.Millisecond
)

// measureSleeping wakes each sandbox only once, and resumes each only once.
func measureSleeping(r *rig) {
	s := r.startServer("--sleep-after=1s", "--pause-linger=0")
	tries := r.slowRounds() + 1
	sleepers := make([]box, max(r.scaled(2000), tries))
	// They bypass the pools, which would otherwise grow and count as their memory.
	createUsed := func() box {
		sandbox := s.createWith(unpooled(model.GVisor))
		sandbox.echo()
		return sandbox
	}
	created := 0
	for batch := range slices.Chunk(sleepers, sleeperBatch) {
		s.awaitAsleep(created - maxAwake)
		parallel(len(batch), runtime.GOMAXPROCS(0), func(i int) { batch[i] = createUsed() })
		created += len(batch)
	}
	s.awaitAsleep(created)
	r.sleep(r.scaledTime(quiesceTime))
	work := fmt.Sprintf("%d sleeping sandboxes: ", created)
	r.report(figure(work+"memory in all", "MB", s.memoryMB()).atMost(500))

	paused := make([]box, tries)
	for i := range paused {
		paused[i] = createUsed()
		paused[i].pause()
	}
	// The newest sleepers are woken, since their snapshots are as likely to be cached as the paused ones.
	samples := r.interleave(r.slowRounds(), eachOnce(sleepers[created-tries:], box.echo), eachOnce(paused, box.resumeAndEcho))
	r.report(compare(work+"wake, and echo", samples[0], "resume from disk, and echo", samples[1], 1))
}

// eachOnce is the trial of using the next of some sandboxes. That sandbox is then killed, before it can fall asleep.
func eachOnce(sandboxes []box, use func(box)) trial {
	return func() time.Duration {
		next := sandboxes[0]
		sandboxes = sandboxes[1:]
		next.server.settle()
		took := timed(func() { use(next) })()
		next.kill()
		return took
	}
}

// awaitAsleep returns once at least that many sandboxes sleep.
func (s *server) awaitAsleep(count int) {
	for most, progress := 0, time.Now(); ; {
		asleep := int(s.metric(`cubby_sandboxes{state="asleep"}`))
		if asleep >= count {
			return
		}
		if asleep > most {
			most, progress = asleep, time.Now()
		}
		expect(time.Since(progress) < sleepTimeout, "only %d of %d sandboxes fell asleep; the disk may be short", asleep, count)
		check(wait.For(s.ctx, scrapeInterval))
	}
}

// metric returns the value of one series of the server's metrics.
func (s *server) metric(series string) float64 {
	request := must(http.NewRequestWithContext(s.ctx, http.MethodGet, s.URL()+"/metrics", nil))
	request.Header.Set("X-API-Key", s.key)
	response, err := http.DefaultClient.Do(request)
	check(err)
	defer response.Body.Close()
	_, after, found := strings.Cut(string(must(io.ReadAll(response.Body))), "\n"+series+" ")
	expect(found, "the server's metrics (%s) have no %s", response.Status, series)
	value, _, _ := strings.Cut(after, "\n")
	return must(strconv.ParseFloat(value, 64))
}
