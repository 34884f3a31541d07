package bench

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"golang.org/x/sync/errgroup"

	"cubby/internal/proto/rest"
	"cubby/internal/util/wait"
)

func (r *rig) serverBesideRunsc(ctx context.Context) (*server, *runscBaseline, error) {
	s, err := r.startServer(ctx, "--pool-size=0", "--pause-linger=0")
	if err != nil {
		return nil, nil, err
	}
	baseline, err := r.newRunscBaseline(ctx, s)
	return s, baseline, err
}

func measureRestore(ctx context.Context, r *rig) ([]Row, error) {
	s, baseline, err := r.serverBesideRunsc(ctx)
	if err != nil {
		return nil, err
	}
	kept, err := s.create(ctx, false)
	if err != nil {
		return nil, err
	}
	parent, err := baseline.prepare()
	if err == nil {
		err = parent.restore(ctx, baseline.snapshot)
	}
	if err != nil {
		return nil, err
	}
	create := func() (time.Duration, error) {
		start := time.Now()
		sandbox, err := s.create(ctx, false)
		if err != nil {
			return 0, err
		}
		return time.Since(start), s.Kill(ctx, sandbox.ID)
	}
	withStandby, err := r.startServer(ctx, "--pool-size=0")
	if err != nil {
		return nil, err
	}
	onStandby, err := withStandby.create(ctx, false)
	if err != nil {
		return nil, err
	}
	fork := func() (time.Duration, error) {
		start := time.Now()
		forks, err := s.Fork(ctx, kept.ID, rest.ForkRequest{})
		if err != nil || forks[0].Error != nil {
			return 0, errors.Join(err, fmt.Errorf("the fork failed: %v", forks))
		}
		return time.Since(start), s.Kill(ctx, forks[0].Sandbox.SandboxID)
	}
	forked := filepath.Join(r.dir, "forked")
	bareFork := baseline.trial(func(child *bareMachine) error {
		if err := parent.checkpoint(forked); err != nil {
			return err
		}
		return child.restore(ctx, forked)
	}, forked)
	bareRestore := baseline.trial(func(m *bareMachine) error { return m.restore(ctx, baseline.snapshot) })
	samples, err := interleave(ctx, r.Rounds, create, bareRestore, s.resumeTrial(ctx, kept.ID), bareFork, fork,
		withStandby.resumeTrial(ctx, onStandby.ID))
	if err != nil {
		return nil, err
	}
	return []Row{
		compare("create with an empty pool", samples[0], bareRunsc+" restore", samples[1], 1.2),
		compare("resume", samples[2], bareRunsc+" restore", samples[1], 1.2),
		compare("resume soon after the pause", samples[5], bareRunsc+" restore", samples[1], 0.25),
		compare("one fork", samples[4], bareRunsc+" checkpoint and restore", samples[3], 1.2),
	}, nil
}

// resumeTrial pauses a sandbox off the clock.
func (s *server) resumeTrial(ctx context.Context, id string) trial {
	return func() (time.Duration, error) {
		if err := errors.Join(s.Pause(ctx, id, rest.PauseRequest{}), wait.For(ctx, settleTime)); err != nil {
			return 0, err
		}
		return timed(func() error {
			_, err := s.Resume(ctx, id, rest.ConnectRequest{Timeout: new(sandboxTimeout)})
			return err
		})()
	}
}

// trial times the start of a new machine, and then removes the machine and tempPaths.
func (k *runscBaseline) trial(start func(*bareMachine) error, tempPaths ...string) trial {
	return func() (time.Duration, error) {
		m, err := k.prepare()
		if err != nil {
			return 0, err
		}
		took, err := timed(func() error { return start(m) })()
		err = errors.Join(err, m.remove())
		for _, path := range tempPaths {
			err = errors.Join(err, os.RemoveAll(path))
		}
		return took, err
	}
}

func measureBurst(ctx context.Context, r *rig) ([]Row, error) {
	s, baseline, err := r.serverBesideRunsc(ctx)
	if err != nil {
		return nil, err
	}
	count := r.scaled(100)
	burst := func() (time.Duration, error) {
		start := time.Now()
		_, err := s.createMany(ctx, count)
		return time.Since(start), errors.Join(err, s.killAll(ctx), wait.For(ctx, time.Second))
	}
	bare := func() (took time.Duration, err error) {
		machines := make([]*bareMachine, count)
		for i := range machines {
			if machines[i], err = baseline.prepare(); err != nil {
				return 0, err
			}
		}
		took, err = timed(func() error {
			return forEach(machines, func(m *bareMachine) error { return m.restore(ctx, baseline.snapshot) })
		})()
		return took, errors.Join(err, forEach(machines, func(m *bareMachine) error { return m.remove() }),
			wait.For(ctx, time.Second))
	}
	samples, err := interleave(ctx, max(r.Rounds/25, 1), burst, bare)
	if err != nil {
		return nil, err
	}
	return []Row{
		compare(fmt.Sprintf("%d creates at once", count), samples[0], fmt.Sprintf("%d %s restores", count, bareRunsc),
			samples[1], 1.2),
	}, nil
}

// forEach keeps every core busy, as the server does.
func forEach(machines []*bareMachine, work func(*bareMachine) error) error {
	var working errgroup.Group
	working.SetLimit(2 * runtime.GOMAXPROCS(0))
	for _, m := range machines {
		working.Go(func() error { return work(m) })
	}
	return working.Wait()
}
