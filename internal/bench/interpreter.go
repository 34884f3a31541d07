package bench

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"cubby/internal/client"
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

func measureInterpreter(ctx context.Context, r *rig) ([]Row, error) {
	s, err := r.startServer(ctx, "--pool-size=1")
	if err != nil {
		return nil, err
	}
	if _, err := s.Prepare(ctx, interpreterTemplate, func(string) {}); err != nil {
		return nil, err
	}
	sandbox, err := s.createFrom(ctx, interpreterTemplate, true)
	if err = errors.Join(err, s.awaitPools(ctx)); err != nil {
		return nil, err
	}
	add := func(sandbox *client.Sandbox) error { return addInCell(ctx, sandbox) }

	var ours, theirs []float64
	cold := func() (time.Duration, error) {
		times, err := timeJupyterInside(ctx, sandbox)
		if err != nil {
			return 0, err
		}
		later, err := interleave(ctx, laterCells, timed(func() error { return add(sandbox) }))
		if err != nil {
			return 0, err
		}
		ours, theirs = append(ours, later[0]...), append(theirs, times[1:]...)
		return time.Duration(times[0] * float64(time.Millisecond)), nil
	}
	unpooled := func() (time.Duration, error) {
		start := time.Now()
		fresh, err := s.createFrom(ctx, interpreterTemplate, true)
		if err != nil {
			return 0, err
		}
		err = add(fresh)
		return time.Since(start), errors.Join(err, s.Kill(ctx, fresh.ID), s.awaitPools(ctx))
	}
	samples, err := interleave(ctx, r.slowRounds(), cold, s.pooled(ctx, interpreterTemplate, add), unpooled)
	if err != nil {
		return nil, err
	}
	const coldJupyterKernel = "ipykernel started cold inside"
	return []Row{
		compare("create from the pool, and a first cell", samples[1], coldJupyterKernel, samples[0], 0.05),
		compare("create with no pool, and a first cell", samples[2], coldJupyterKernel, samples[0], 0.25),
		compare("a later cell", ours, "jupyter_client inside", theirs, 1.2),
	}, nil
}

func addInCell(ctx context.Context, sandbox *client.Sandbox) error {
	execution, err := sandbox.RunCode(ctx, client.Cell{Code: "1+1"})
	if err == nil && execution.Text() != "2" {
		err = fmt.Errorf("1+1 gave %q, and the error %+v", execution.Text(), execution.Error)
	}
	return err
}

// timeJupyterInside returns the times of jupyterInside in milliseconds.
func timeJupyterInside(ctx context.Context, sandbox *client.Sandbox) ([]float64, error) {
	output, err := sandbox.Output(ctx,
		client.Argv("python3", "-c", jupyterInside, strconv.Itoa(laterCells), fmt.Sprint(settleTime.Seconds())))
	if err != nil {
		return nil, err
	}
	lines := strings.Fields(output)
	if len(lines) != 1+laterCells {
		return nil, fmt.Errorf("jupyter_client printed %q", output)
	}
	times := make([]float64, len(lines))
	for i, line := range lines {
		seconds, err := strconv.ParseFloat(line, 64)
		if err != nil {
			return nil, err
		}
		times[i] = seconds * 1000
	}
	return times, nil
}
