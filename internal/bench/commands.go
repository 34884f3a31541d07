package bench

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"cubby/internal/client"
	"cubby/internal/proto/rest"
)

func measurePool(r *rig) {
	s := r.startServer("--pool-size=1")
	runc := r.coldRunc(s.create())
	s.awaitPools()
	samples := r.interleave(r.Rounds, runc, s.firstUse(rest.NewSandbox{}, box.echo))
	r.report(compare("create from the pool, and echo", samples[1], coldRunc, samples[0], 1))
}

// spawnInside prints the seconds that its second spawn of the command takes. It
// sleeps first, as every trial does.
const spawnInside = `
import subprocess, sys, time
for _ in range(2):
    time.sleep(float(sys.argv[1]))
    start = time.perf_counter()
    subprocess.run(["/bin/bash", "-l", "-c", "echo hi"], capture_output=True, check=True)
    took = time.perf_counter() - start
print(took)`

func measureCommand(r *rig) {
	sandbox := r.startServer("--pool-size=0").create()
	inside := func() time.Duration {
		return parseSeconds(sandbox.run(client.Argv("python3", "-c", spawnInside, fmt.Sprint(settleTime.Seconds()))))
	}
	samples := r.interleave(r.Rounds, timed(sandbox.echo), inside, r.coldRunc(sandbox))
	const work = "echo in a live sandbox"
	r.report(
		compare(work, samples[0], coldRunc, samples[2], 0.75),
		compare(work, samples[0], "the same spawn inside", samples[1], 1.2))
}

func parseSeconds(text string) time.Duration {
	return time.Duration(must(strconv.ParseFloat(strings.TrimSpace(text), 64)) * float64(time.Second))
}

func measureExecute(r *rig) {
	s := r.startServer("--pool-size=1")
	s.awaitPools()
	oneCall := func() time.Duration {
		start := time.Now()
		response := must(s.Execute(r.ctx, rest.ExecuteRequest{Command: "echo hi"}))
		took := time.Since(start)
		expect(response.Stdout == "hi\n", "echo gave %+v", response)
		s.awaitPools()
		return took
	}
	samples := r.interleave(r.Rounds, oneCall, s.firstUse(rest.NewSandbox{}, box.echo))
	r.report(compare("echo through /api/execute", samples[0], "a pooled create, and echo", samples[1], 1.1))
}
