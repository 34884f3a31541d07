package bench

import (
	"context"
	"errors"

	"cubby/internal/proto/rest"
	"cubby/internal/util/ids"
)

// measureRebuild uses steps that need no network. Real steps are slower, which only lowers the ratio.
func measureRebuild(ctx context.Context, r *rig) ([]Row, error) {
	s, err := r.startServer(ctx, "--pool-size=0")
	if err != nil {
		return nil, err
	}
	s.privateImages = true
	var plan rest.BuildPlan
	first := timed(func() error {
		plan = rest.BuildPlan{FromTemplate: "base", Steps: []rest.BuildStep{
			{Type: "RUN", Args: []string{"echo " + ids.New() + " > id"}},
			{Type: "RUN", Args: []string{"python3 -m venv venv"}},
			{Type: "WORKDIR", Args: []string{"app"}},
			{Type: "RUN", Args: []string{"echo 'int main() {}' | cc -x c -"}},
		}}
		return s.build(ctx, plan)
	})
	samples, err := interleave(ctx, min(r.Rounds, 3), first, timed(func() error { return s.build(ctx, plan) }))
	if err != nil {
		return nil, err
	}
	return []Row{compare("build an unchanged template again", samples[1], "its first build", samples[0], 0.05)}, nil
}

func (s *server) build(ctx context.Context, plan rest.BuildPlan) error {
	build, err := s.RequestBuild(ctx, rest.NewBuild{Name: "bench"})
	if err == nil {
		err = build.Start(ctx, plan)
	}
	if err != nil {
		return err
	}
	outcome, err := build.Logs(ctx, true, func(rest.BuildLogEntry) {})
	if outcome.Reason != nil {
		return errors.New(outcome.Reason.Message)
	}
	return err
}
