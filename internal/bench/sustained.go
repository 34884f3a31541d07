package bench

import (
	"fmt"
	"strings"
	"time"

	"cubby/internal/client"
	"cubby/internal/model"
	"cubby/internal/proto/rest"
)

// startDefaultServer returns a settled server with default settings, which has had one sandbox.
func (r *rig) startDefaultServer() *server {
	s := r.startServer()
	s.firstUse(rest.NewSandbox{}, box.echo)()
	s.settle()
	return s
}

// onNewServers gives each round a turn and a server of its own, since pools that follow demand would remember the last.
func (r *rig) onNewServers(rounds int, round func(*server)) {
	for range rounds {
		s := r.startDefaultServer()
		round(s)
		check(s.remove())
		r.endTurn()
	}
}

// measureBackToBack runs one life after another: a create, an echo and a kill.
func measureBackToBack(r *rig) {
	count := r.scaled(100)
	var cpu, latency []float64
	r.onNewServers(r.heavyRounds(), func(s *server) {
		before := must(s.group.CPUTime())
		for range count {
			start := time.Now()
			sandbox := s.create()
			sandbox.echo()
			latency = append(latency, milliseconds(time.Since(start)))
			sandbox.kill()
		}
		s.settle()
		cpu = append(cpu, milliseconds(must(s.group.CPUTime())-before)/float64(count))
	})
	work := fmt.Sprintf("%d lives back to back: ", count)
	r.report(
		figure(work+"CPU of each", "ms", cpu...).ofOtherBuild(0.45),
		figure(work+"create, and echo", "ms", latency...).ofOtherBuild(0.35))
}

// burst creates sandboxes all at once, and returns the milliseconds until each has run an echo. It then kills them.
func (s *server) burst(count int) float64 {
	took := timed(func() { parallel(count, count, func(int) { s.create().echo() }) })()
	s.killAll()
	return milliseconds(took)
}

func measureAtOnce(r *rig) {
	count := r.scaled(100)
	var samples []float64
	r.onNewServers(r.heavyRounds(), func(s *server) { samples = append(samples, s.burst(count)) })
	r.report(figure(fmt.Sprintf("%d creates at once, to the last echo", count), "ms", samples...).ofOtherBuild(0.45))
}

// measureRepeatedBursts is one turn, since another build's bursts would take the time in which pools refill.
func measureRepeatedBursts(r *rig) {
	// The first bursts only show the server the demand.
	const untimed = 2
	s, count, period := r.startDefaultServer(), r.scaled(10), r.scaledTime(6*time.Second)
	var samples []float64
	var next time.Time
	for range untimed + r.longRounds() {
		r.sleep(time.Until(next))
		next = time.Now().Add(period)
		samples = append(samples, s.burst(count))
	}
	work := fmt.Sprintf("bursts of %d, %s apart, to the last echo", count, period)
	r.report(figure(work, "ms", samples[untimed:]...).ofOtherBuild(0.2))
}

// measureFirstCommand turns standby off, so that every resume reads its snapshot.
func measureFirstCommand(r *rig) {
	s := r.startServer("--pause-linger=0")
	sandbox := s.create()
	resume := func() time.Duration {
		sandbox.pause()
		s.settle()
		return timed(sandbox.resumeAndEcho)()
	}
	fork := func() time.Duration {
		s.settle()
		return sandbox.timeFork(box.echo)
	}
	samples := r.interleave(r.slowRounds(), resume, fork)
	r.report(
		figure("resume from disk, and echo", "ms", samples[0]...).ofOtherBuild(0.45),
		figure("one fork, and echo", "ms", samples[1]...).ofOtherBuild(0.45))
}

func measureSpawn(r *rig) {
	s, count := r.startServer(), r.scaled(500)
	sandbox, script := s.create(), fmt.Sprintf("set -e; for ((i = 0; i < %d; i++)); do /bin/true; done", count)
	s.settle()
	samples := r.interleave(r.longRounds(), timed(func() { sandbox.shell(script) }))
	r.report(figure(fmt.Sprintf("%d spawns inside", count), "ms", samples[0]...).ofOtherBuild(0.7))
}

// measureFirstCell times a cell that is sent as soon as its sandbox has been created.
func measureFirstCell(r *rig) {
	s := r.startServer()
	must(s.Prepare(r.ctx, interpreterTemplate, "", func(string) {}))
	s.settle()
	first := func(language, code string) trial {
		return func() (took time.Duration) {
			s.firstUse(rest.NewSandbox{TemplateID: interpreterTemplate}, func(sandbox box) {
				start := time.Now()
				execution := must(sandbox.RunCode(r.ctx, client.Cell{Language: language, Code: code}))
				took = time.Since(start)
				expect(strings.TrimSpace(execution.Stdout) == "hi", "the %s cell gave %+v", language, execution)
			})()
			return took
		}
	}
	samples := r.interleave(r.longRounds(), first("bash", "echo hi"), first("javascript", `console.log("hi")`))
	r.report(
		figure("a first Bash cell", "ms", samples[0]...).ofOtherBuild(0.5),
		figure("a first JavaScript cell", "ms", samples[1]...).ofOtherBuild(0.5))
}

// measureIdleMemory has no pools, whose machines would count as the sandboxes'.
func measureIdleMemory(r *rig) {
	each := r.idleMemoryMB(r.startServer("--pool-size=0"), model.GVisor, r.scaled(50))
	r.report(figure("memory of an idle sandbox", "MB", each).atMost(15))
}
