package bench

import (
	"context"
	"errors"

	"cubby/internal/model"
)

func measureContainerPool(ctx context.Context, r *rig) ([]Row, error) {
	s, err := r.serverWithPools(ctx, model.Container)
	if err != nil {
		return nil, err
	}
	sandbox, err := s.createUnder(ctx, model.Container, true)
	if err != nil {
		return nil, err
	}
	runc, err := r.coldRunc(ctx, sandbox)
	if err != nil {
		return nil, err
	}
	samples, err := interleave(ctx, r.Rounds, runc, s.firstEcho(ctx, model.Container, false))
	if err := errors.Join(err, s.checkNoMisses(ctx)); err != nil {
		return nil, err
	}
	return []Row{compare("container: create from the pool, and echo", samples[1], coldRunc, samples[0], 0.35)}, nil
}

func measureContainerStart(ctx context.Context, r *rig) ([]Row, error) {
	s, err := r.startServer(ctx, "--pool-size=0")
	if err != nil {
		return nil, err
	}
	bare, err := r.bareRunc(ctx, s)
	if err != nil {
		return nil, err
	}
	samples, err := interleave(ctx, r.Rounds, s.firstEcho(ctx, model.Container, true), bare)
	if err != nil {
		return nil, err
	}
	return []Row{compare("container: create with no pool, and echo", samples[0], "bare runc, and echo", samples[1], 1.3)}, nil
}

func measureContainerJob(ctx context.Context, r *rig) ([]Row, error) {
	s, err := r.startServer(ctx, "--pool-size=0")
	if err != nil {
		return nil, err
	}
	inside, onHost, err := r.timeJobs(ctx, s, r.Rounds, model.Container)
	if err != nil {
		return nil, err
	}
	return []Row{compare("container: "+jobWork, inside[0], jobOnHost, onHost, 1.15)}, nil
}
