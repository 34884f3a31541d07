package bench

import (
	"errors"

	"cubby/internal/proto/rest"
	"cubby/internal/util/ids"
)

// measureRebuild uses steps that need no network. Real steps are slower, which only lowers the ratio.
func measureRebuild(r *rig) {
	s := r.startServer("--pool-size=0")
	s.privateImages = true
	var plan rest.BuildPlan
	again := func() {
		build := must(s.RequestBuild(r.ctx, rest.NewBuild{Name: "bench"}))
		check(build.Start(r.ctx, plan))
		outcome, err := build.Logs(r.ctx, true, func(rest.BuildLogEntry) {})
		if outcome.Reason != nil {
			err = errors.New(outcome.Reason.Message)
		}
		check(err)
	}
	first := func() {
		plan = rest.BuildPlan{FromTemplate: "base", Steps: []rest.BuildStep{
			{Type: "RUN", Args: []string{"echo " + ids.New() + " > id"}},
			{Type: "RUN", Args: []string{"python3 -m venv venv"}},
			{Type: "WORKDIR", Args: []string{"app"}},
			{Type: "RUN", Args: []string{"echo 'int main() {}' | cc -x c -"}},
		}}
		again()
	}
	samples := r.interleave(min(r.Rounds, 3), timed(first), timed(again))
	r.report(compare("build an unchanged template again", samples[1], "its first build", samples[0], 0.05))
}
