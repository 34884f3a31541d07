package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"cubby/internal/client"
	"cubby/internal/util/wait"
)

const (
	maxAgents      = 1000
	recoveryTrials = 3
	memoryInterval = 250 * time.Millisecond
)

// PatternOptions says how hard the scripted agent works.
type PatternOptions struct {
	Target
	// Pattern is InSandbox or AsTool.
	Pattern      string
	Agents, Pool int
	// Think is how long the agent's model takes for each turn.
	Duration, Think time.Duration
	// Prices are flags of "cubby serve".
	Prices []string
}

// PatternReport holds the measurements of one pattern.
type PatternReport struct {
	Pattern string `json:"pattern"`
	// ResponseMs is the time for a whole request, of which ThinkingMs is the model's.
	ResponseMs Summary `json:"responseMs"`
	ThinkingMs float64 `json:"thinkingMs"`
	// PeakMemoryMB is that of the server with its sandboxes and its pool.
	PeakMemoryMB float64 `json:"peakMemoryMB"`
	// RecoveryMs is from the kill of a sandbox until the turn that it cut short is done.
	RecoveryMs  Summary `json:"recoveryMs"`
	CostPerHour float64 `json:"costPerHour"`
}

// RunPattern keeps some agents busy on a server of its own, and then kills the sandbox of a single agent.
func RunPattern(ctx context.Context, options PatternOptions) (report PatternReport, err error) {
	run := agents[options.Pattern]
	switch {
	case run == nil:
		return report, fmt.Errorf("there is no pattern %q; there are %s and %s", options.Pattern, InSandbox, AsTool)
	case options.Agents < 1 || options.Agents > maxAgents || options.Pool < 0 || options.Duration < time.Second:
		return report, fmt.Errorf("--agents must be from 1 to %d, --pool 0 or more, and --duration a second or more", maxAgents)
	}
	report = PatternReport{Pattern: options.Pattern, ThinkingMs: agentTurns * milliseconds(options.Think)}
	_, err = withRig(ctx, Options{Target: options.Target}, func(r *rig) {
		flags := []string{fmt.Sprint("--pool-size=", options.Pool), fmt.Sprint("--max-tasks=", options.Agents)}
		s := r.startServer(append(flags, options.Prices...)...)
		s.awaitPools()
		s.measureLoad(run, options, &report)
		report.RecoveryMs = summarize(r.interleave(recoveryTrials, s.recovery(run, options.Think))[0])
	})
	return report, err
}

func (s *server) measureLoad(run scriptedAgent, options PatternOptions, report *PatternReport) {
	began := time.Now()
	working, alive := errgroup.WithContext(s.ctx)
	start := func(work func()) { working.Go(func() error { return catch(work) }) }
	responses := make([][]float64, options.Agents)
	request := timed(func() { run(alive, s, agentRequest{think: options.Think, finished: func(int) {}}) })
	for i := range responses {
		start(func() {
			// Agents that all moved in step would make every turn a burst.
			check(wait.For(alive, options.Think*time.Duration(i)/time.Duration(options.Agents)))
			for len(responses[i]) == 0 || time.Since(began) < options.Duration {
				responses[i] = append(responses[i], milliseconds(request()))
			}
		})
	}
	start(func() {
		for time.Since(began) < options.Duration {
			report.PeakMemoryMB = max(report.PeakMemoryMB, s.memoryMB())
			check(wait.For(alive, memoryInterval))
		}
	})
	check(working.Wait())
	hours := time.Since(began).Hours()
	for _, row := range must(s.Usage(s.ctx, client.UsageQuery{From: began.Format(time.RFC3339)})).Rows {
		report.CostPerHour += row.Cost / hours
	}
	report.ResponseMs = summarize(slices.Concat(responses...))
}

func (s *server) recovery(run scriptedAgent, think time.Duration) trial {
	return func() time.Duration {
		s.awaitPools()
		var killed, recovered time.Time
		killing, alive := errgroup.WithContext(s.ctx)
		kill := func() error {
			// By then the command has its sandbox, which is the only one.
			err := wait.For(s.ctx, 2*time.Second)
			killed = time.Now()
			return errors.Join(err, catch(s.killAll))
		}
		request := agentRequest{
			think: think, stalling: func() { killing.Go(kill) },
			finished: func(turn int) {
				if turn == fatalTurn {
					recovered = time.Now()
				}
			},
		}
		check(catch(func() { run(alive, s, request) }), killing.Wait())
		return recovered.Sub(killed)
	}
}
