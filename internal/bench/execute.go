package bench

import (
	"context"
	"errors"
	"fmt"
	"time"

	"cubby/internal/client"
	"cubby/internal/proto/rest"
)

func measureExecute(ctx context.Context, r *rig) ([]Row, error) {
	s, err := r.startServer(ctx, "--pool-size=1")
	if err == nil {
		err = s.awaitPools(ctx)
	}
	if err != nil {
		return nil, err
	}
	oneCall := func() (time.Duration, error) {
		start := time.Now()
		response, err := s.Execute(ctx, rest.ExecuteRequest{Command: "echo hi"})
		took := time.Since(start)
		if err == nil && response.Stdout != "hi\n" {
			err = fmt.Errorf("echo gave %+v", response)
		}
		return took, errors.Join(err, s.awaitPools(ctx))
	}
	samples, err := interleave(ctx, r.Rounds, oneCall,
		s.pooled(ctx, "base", func(sandbox *client.Sandbox) error { return echo(ctx, sandbox) }))
	if err != nil {
		return nil, err
	}
	return []Row{compare("echo through /api/execute", samples[0], "a pooled create, and echo", samples[1], 1.1)}, nil
}
