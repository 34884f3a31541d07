package bench

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"cubby/internal/util/wait"
)

const (
	// quiesceTime lets the sandboxes' kernels finish their start-up work.
	quiesceTime = 15 * time.Second
	// idleSampleTime spans several of the server's own rounds of sampling.
	idleSampleTime = 30 * time.Second
)

// measureIdle counts the server with its sandboxes, and the kernel's memory for them.
func measureIdle(ctx context.Context, r *rig) ([]Row, error) {
	s, err := r.startServer(ctx, "--pool-size=0", "--overcommit=1000")
	if err != nil {
		return nil, err
	}
	probe, err := s.create(ctx, false)
	if err != nil {
		return nil, err
	}
	command := timed(func() error { return echo(ctx, probe) })
	alone, err := interleave(ctx, r.Rounds, command)
	if err != nil {
		return nil, err
	}
	before, err := s.group.Footprint()
	if err != nil {
		return nil, err
	}
	count := r.scaled(300)
	others, err := s.createMany(ctx, count)
	if err != nil {
		return nil, err
	}
	cores, err := s.idleCores(ctx, r.Scale)
	after, memoryErr := s.group.Footprint()
	crowded, commandErr := interleave(ctx, r.Rounds, command)
	if err := errors.Join(err, memoryErr, commandErr); err != nil {
		return nil, err
	}
	var killing errgroup.Group
	killing.SetLimit(16)
	for _, each := range others {
		killing.Go(func() error { return s.Kill(ctx, each.ID) })
	}
	if err := errors.Join(killing.Wait(), wait.For(ctx, time.Duration(r.Scale*float64(quiesceTime)))); err != nil {
		return nil, err
	}
	// The two cannot be interleaved, so the baseline comes both before and after.
	aloneAgain, err := interleave(ctx, r.Rounds, command)
	if err != nil {
		return nil, err
	}
	work := fmt.Sprintf("%d idle sandboxes: ", count)
	return []Row{
		bound(work+"memory of each", float64(after-before)/float64(count)/(1<<20), "MB", 25),
		bound(work+"CPU of all", 100*cores, "% of a core", 10),
		compare(work+"echo", crowded[0], "echo with one sandbox", append(alone[0], aloneAgain[0]...), 1.2),
	}, nil
}

func (s *server) idleCores(ctx context.Context, scale float64) (float64, error) {
	watch := time.Duration(scale * float64(idleSampleTime))
	waitErr := wait.For(ctx, time.Duration(scale*float64(quiesceTime)))
	before, beforeErr := s.group.CPUTime()
	watchErr := wait.For(ctx, watch)
	after, afterErr := s.group.CPUTime()
	return (after - before).Seconds() / watch.Seconds(), errors.Join(waitErr, beforeErr, watchErr, afterErr)
}
