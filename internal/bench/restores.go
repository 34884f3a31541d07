package bench

import (
	"fmt"
	"path/filepath"
	"runtime"
	"time"

	"cubby/internal/proto/rest"
)

func measureRestore(r *rig) {
	s, baseline := r.serverBesideRunsc()
	kept, parent := s.create(), baseline.prepare()
	parent.restore(baseline.snapshot)
	onStandby := r.startServer("--pool-size=0").create()
	create := s.firstUse(rest.NewSandbox{}, func(box) {})
	fork := func() time.Duration {
		start := time.Now()
		child := kept.fork()
		took := time.Since(start)
		child.kill()
		return took
	}
	forked := filepath.Join(r.dir, "forked")
	bareFork := baseline.trial(func(child *bareMachine) {
		parent.checkpoint(forked)
		child.restore(forked)
	}, forked)
	bareRestore := baseline.trial(func(m *bareMachine) { m.restore(baseline.snapshot) })
	samples := r.interleave(r.Rounds, create, bareRestore, r.resumeTrial(kept), bareFork, fork, r.resumeTrial(onStandby))
	r.report(
		compare("create with an empty pool", samples[0], bareRunsc+" restore", samples[1], 1.2),
		compare("resume", samples[2], bareRunsc+" restore", samples[1], 1.2),
		compare("resume soon after the pause", samples[5], bareRunsc+" restore", samples[1], 0.25),
		compare("one fork", samples[4], bareRunsc+" checkpoint and restore", samples[3], 1.2))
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
	s, baseline := r.serverBesideRunsc()
	count := r.scaled(100)
	burst := func() time.Duration {
		took := timed(func() { s.createMany(count) })()
		s.killAll()
		r.sleep(time.Second)
		return took
	}
	// This keeps every core busy, as the server does.
	atOnce := 2 * runtime.GOMAXPROCS(0)
	bare := func() time.Duration {
		machines := make([]*bareMachine, count)
		for i := range machines {
			machines[i] = baseline.prepare()
		}
		took := timed(func() { parallel(count, atOnce, func(i int) { machines[i].restore(baseline.snapshot) }) })()
		parallel(count, atOnce, func(i int) { check(machines[i].remove()) })
		r.sleep(time.Second)
		return took
	}
	samples := r.interleave(max(r.Rounds/25, 1), burst, bare)
	work, against := fmt.Sprintf("%d creates at once", count), fmt.Sprintf("%d %s restores", count, bareRunsc)
	r.report(compare(work, samples[0], against, samples[1], 1.2))
}
