package bench

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"cubby/internal/client"
)

func measurePool(ctx context.Context, r *rig) ([]Row, error) {
	s, _, runc, err := r.serverBesideRunc(ctx, "--pool-size=1")
	if err != nil {
		return nil, err
	}
	samples, err := interleave(ctx, r.Rounds, runc,
		s.pooled(ctx, "base", func(sandbox *client.Sandbox) error { return echo(ctx, sandbox) }))
	if err != nil {
		return nil, err
	}
	return []Row{compare("create from the pool, and echo", samples[1], coldRunc, samples[0], 1)}, nil
}

func (r *rig) serverBesideRunc(ctx context.Context, flags ...string) (*server, *client.Sandbox, trial, error) {
	s, err := r.startServer(ctx, flags...)
	if err != nil {
		return nil, nil, nil, err
	}
	sandbox, err := s.create(ctx, false)
	if err != nil {
		return nil, nil, nil, err
	}
	runc, err := r.coldRunc(ctx, sandbox)
	return s, sandbox, runc, errors.Join(err, s.awaitPools(ctx))
}

// pooled is the trial of creating a sandbox and using it. The pool fills again off the clock.
func (s *server) pooled(ctx context.Context, template string, use func(*client.Sandbox) error) trial {
	return s.firstUse(ctx, func() (*client.Sandbox, error) { return s.createFrom(ctx, template, false) }, use)
}

// firstEcho is the trial of creating a sandbox under a runtime, and running echo in it.
func (s *server) firstEcho(ctx context.Context, runtime string, fresh bool) trial {
	return s.firstUse(ctx,
		func() (*client.Sandbox, error) { return s.createUnder(ctx, runtime, fresh) },
		func(sandbox *client.Sandbox) error { return echo(ctx, sandbox) })
}

func (s *server) firstUse(ctx context.Context, create func() (*client.Sandbox, error), use func(*client.Sandbox) error) trial {
	return func() (time.Duration, error) {
		start := time.Now()
		sandbox, err := create()
		if err != nil {
			return 0, err
		}
		err = use(sandbox)
		return time.Since(start), errors.Join(err, s.Kill(ctx, sandbox.ID), s.awaitPools(ctx))
	}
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

func measureCommand(ctx context.Context, r *rig) ([]Row, error) {
	_, sandbox, runc, err := r.serverBesideRunc(ctx, "--pool-size=0")
	if err != nil {
		return nil, err
	}
	inside := func() (time.Duration, error) {
		output, err := sandbox.Output(ctx,
			client.Argv("python3", "-c", spawnInside, strconv.FormatFloat(settleTime.Seconds(), 'f', -1, 64)))
		if err != nil {
			return 0, err
		}
		seconds, err := strconv.ParseFloat(strings.TrimSpace(output), 64)
		return time.Duration(seconds * float64(time.Second)), err
	}
	samples, err := interleave(ctx, r.Rounds, timed(func() error { return echo(ctx, sandbox) }), inside, runc)
	if err != nil {
		return nil, err
	}
	const work = "echo in a live sandbox"
	return []Row{
		compare(work, samples[0], coldRunc, samples[2], 0.75),
		compare(work, samples[0], "the same spawn inside", samples[1], 1.2),
	}, nil
}
