package bench

import (
	"fmt"
	"time"
)

const (
	// quiesceTime lets the sandboxes' kernels finish their start-up work.
	quiesceTime = 15 * time.Second
	// idleSampleTime spans several of the server's own rounds of sampling.
	idleSampleTime = 30 * time.Second
)

func measureIdle(r *rig) {
	// It is one turn, so that the host never holds the sandboxes of two builds.
	r.endTurn = func() {}
	s := r.startServer("--pool-size=0", "--overcommit=1000")
	command := timed(s.create().echo)
	alone := r.interleave(r.Rounds, command)[0]

	before, count := s.memoryMB(), r.scaled(300)
	others := s.createMany(count)
	r.sleep(r.scaledTime(quiesceTime))
	watch, cpuBefore := r.scaledTime(idleSampleTime), must(s.group.CPUTime())
	r.sleep(watch)
	cores := (must(s.group.CPUTime()) - cpuBefore).Seconds() / watch.Seconds()
	added := s.memoryMB() - before
	crowded := r.interleave(r.Rounds, command)[0]

	parallel(count, killsAtOnce, func(i int) { others[i].kill() })
	r.sleep(r.scaledTime(quiesceTime))
	// The two cannot be interleaved, so the baseline comes both before and after.
	alone = append(alone, r.interleave(r.Rounds, command)[0]...)
	work := fmt.Sprintf("%d idle sandboxes: ", count)
	r.report(
		figure(work+"memory of each", "MB", added/float64(count)).atMost(25),
		figure(work+"CPU of all", "% of a core", 100*cores).atMost(10),
		compare(work+"echo", crowded, "echo with one sandbox", alone, 1.2))
}
