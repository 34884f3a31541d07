package bench

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"cubby/internal/client"
	"cubby/internal/proto/rest"
)

const interpreterTemplate = "code-interpreter-v1"

// jupyterInside starts a stock ipykernel with jupyter_client, and prints the
// seconds until its first cell is done. Then it prints those of each later cell.
const jupyterInside = `
import sys, time
from jupyter_client.manager import start_new_kernel

def add():
    results = []
    kernel.execute_interactive("1+1", output_hook=lambda message: results.append(message["content"].get("data")))
    assert {"text/plain": "2"} in results
    print(time.perf_counter() - start)

start = time.perf_counter()
manager, kernel = start_new_kernel()
add()
for _ in range(int(sys.argv[1])):
    time.sleep(float(sys.argv[2]))
    start = time.perf_counter()
    add()
manager.shutdown_kernel(now=True)`

// laterCells are timed on each side in each round, since a cell is far cheaper than a Jupyter kernel's start.
const laterCells = 10

func measureInterpreter(r *rig) {
	s := r.startServer("--pool-size=1")
	must(s.Prepare(r.ctx, interpreterTemplate, "", func(string) {}))
	pooled := rest.NewSandbox{TemplateID: interpreterTemplate}
	fresh := rest.NewSandbox{TemplateID: interpreterTemplate, Fresh: true}
	sandbox := s.createWith(fresh)
	s.awaitPools()
	var ours, theirs []float64
	cold := func() time.Duration {
		output := sandbox.run(
			client.Argv("python3", "-c", jupyterInside, strconv.Itoa(laterCells), fmt.Sprint(settleTime.Seconds())))
		times := strings.Fields(output)
		expect(len(times) == 1+laterCells, "jupyter_client printed %q", output)
		for _, later := range times[1:] {
			theirs = append(theirs, milliseconds(parseSeconds(later)))
		}
		ours = append(ours, r.interleave(laterCells, timed(sandbox.add))[0]...)
		return parseSeconds(times[0])
	}
	samples := r.interleave(r.slowRounds(), cold, s.firstUse(pooled, box.add), s.firstUse(fresh, box.add))
	const coldJupyterKernel = "ipykernel started cold inside"
	r.report(
		compare("create from the pool, and a first cell", samples[1], coldJupyterKernel, samples[0], 0.05),
		compare("create with no pool, and a first cell", samples[2], coldJupyterKernel, samples[0], 0.25),
		compare("a later cell", ours, "jupyter_client inside", theirs, 1.2))
}

// add runs the cell 1+1.
func (b box) add() {
	execution := must(b.RunCode(b.server.ctx, client.Cell{Code: "1+1"}))
	expect(execution.Text() == "2", "1+1 gave %q, and the error %+v", execution.Text(), execution.Error)
}
