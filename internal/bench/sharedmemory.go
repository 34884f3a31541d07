package bench

import (
	"fmt"
	"time"

	"cubby/internal/client"
	"cubby/internal/proto/rest"
)

func measureSharedMemory(r *rig) {
	// It is one turn, so that the host never holds the sandboxes of two builds.
	r.endTurn = func() {}
	s := r.startServer("--pool-size=0")
	must(s.Prepare(r.ctx, interpreterTemplate, "", func(string) {}))
	settledMB := func() float64 {
		r.sleep(r.scaledTime(quiesceTime))
		return s.memoryMB()
	}
	request := rest.NewSandbox{TemplateID: interpreterTemplate, Fresh: true}

	before, interpreters := settledMB(), make([]box, r.scaled(30))
	var firstCells []float64
	for i := range interpreters {
		began := time.Now()
		interpreters[i] = s.createWith(request)
		interpreters[i].add()
		firstCells = append(firstCells, milliseconds(time.Since(began)))
	}
	each := (settledMB() - before) / float64(len(interpreters))
	work := fmt.Sprintf("%d interpreters: ", len(interpreters))
	r.report(
		figure(work+"create with no pool, and a first cell", "ms", firstCells...),
		figure(work+"memory of each afterwards", "MB", each).atMost(50))
	parallel(len(interpreters), killsAtOnce, func(i int) { interpreters[i].kill() })

	run := func(sandbox box, code string) string {
		execution := must(sandbox.RunCode(r.ctx, client.Cell{Code: code}))
		expect(execution.Error == nil, "%s gave %+v", code, execution.Error)
		return execution.Text()
	}
	const read = "zlib.crc32(data)"
	parent := s.createWith(request)
	sum := run(parent, fmt.Sprintf("import os, zlib; data = os.urandom(%d << 20); %s", r.scaled(1024), read))
	before = settledMB()
	began := time.Now()
	forks := parent.fork(5)
	parallel(len(forks), len(forks), func(i int) { expect(run(forks[i], read) == sum, "a fork has other data") })
	took, withFive := time.Since(began), settledMB()
	parallel(3, killsAtOnce, func(i int) { forks[i].kill() })
	each = (withFive - settledMB()) / 3
	r.report(
		figure("five forks of a process with 1 GB: to fork and read it all", "ms", milliseconds(took)),
		figure("five forks of a process with 1 GB: memory of each", "MB", each).atMost(70),
		figure("five forks of a process with 1 GB: memory of all, with what they share", "MB", withFive-before))
}
