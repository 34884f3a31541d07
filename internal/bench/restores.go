package bench

import (
	"fmt"
	"path/filepath"
	"runtime"
	"time"

	"cubby/internal/proto/rest"
)

func measureRestore(r *rig) {
	s := r.startServer("--pool-size=0", "--pause-linger=0")
	bareRestore, bareFork := r.bareRestoreAndFork(s)
	kept := s.create()
	onStandby := r.startServer("--pool-size=0").create()
	create := s.firstUse(rest.NewSandbox{}, func(box) {})
	fork := func() time.Duration { return kept.timeFork(func(box) {}) }
	samples := r.interleave(r.Rounds, create, bareRestore, r.resumeTrial(kept), bareFork, fork, r.resumeTrial(onStandby))
	r.report(
		compare("create with an empty pool", samples[0], bareRunsc+" restore", samples[1], 1.2),
		compare("resume", samples[2], bareRunsc+" restore", samples[1], 1.2),
		compare("resume soon after the pause", samples[5], bareRunsc+" restore", samples[1], 0.25),
		compare("one fork", samples[4], bareRunsc+" checkpoint and restore", samples[3], 1.2))
}

func (r *rig) bareRestoreAndFork(beside *server) (restore, fork trial) {
	if !r.wantsBaselines() {
		return skipped, skipped
	}
	baseline := r.newRunscBaseline(beside)
	parent, forked := baseline.prepare(), filepath.Join(r.dir, "forked")
	parent.restore(baseline.snapshot)
	restore = baseline.trial(func(m *bareMachine) { m.restore(baseline.snapshot) })
	fork = baseline.trial(func(child *bareMachine) {
		parent.checkpoint(forked)
		child.restore(forked)
	}, forked)
	return restore, fork
}

// resumeTrial pauses a sandbox off the clock.
func (r *rig) resumeTrial(sandbox box) trial {
	return func() time.Duration {
		sandbox.pause()
		r.sleep(settleTime)
		return timed(sandbox.resume)()
	}
}

func measureBurst(r *rig) {
	s := r.startServer("--pool-size=0", "--pause-linger=0")
	count := r.scaled(100)
	burst := func() time.Duration {
		took := timed(func() { s.createMany(count) })()
		s.killAll()
		r.sleep(time.Second)
		return took
	}
	samples := r.interleave(r.heavyRounds(), burst, r.bareBurst(s, count))
	work, against := fmt.Sprintf("%d creates at once", count), fmt.Sprintf("%d %s restores", count, bareRunsc)
	r.report(compare(work, samples[0], against, samples[1], 1.2))
}

func (r *rig) bareBurst(beside *server, count int) trial {
	if !r.wantsBaselines() {
		return skipped
	}
	baseline := r.newRunscBaseline(beside)
	// This keeps every core busy, as the server does.
	atOnce := 2 * runtime.GOMAXPROCS(0)
	return func() time.Duration {
		machines := make([]*bareMachine, count)
		for i := range machines {
			machines[i] = baseline.prepare()
		}
		took := timed(func() { parallel(count, atOnce, func(i int) { machines[i].restore(baseline.snapshot) }) })()
		parallel(count, atOnce, func(i int) { check(machines[i].remove()) })
		r.sleep(time.Second)
		return took
	}
}
