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
	report = PatternReport{Pattern: options.Pattern, ThinkingMs: agentTurns * options.Think.Seconds() * 1000}
	_, err = withRig(ctx, Options{Target: options.Target}, func(ctx context.Context, r *rig) ([]Row, error) {
		s, err := r.startServer(ctx, append([]string{
			fmt.Sprint("--pool-size=", options.Pool), fmt.Sprint("--max-tasks=", options.Agents),
		}, options.Prices...)...)
		if err == nil {
			err = s.awaitPools(ctx)
		}
		if err == nil {
			err = s.measureLoad(ctx, run, options, &report)
		}
		if err != nil {
			return nil, err
		}
		samples, err := interleave(ctx, recoveryTrials, func() (time.Duration, error) {
			return s.recovery(ctx, run, options.Think)
		})
		if err == nil {
			report.RecoveryMs = summarize(samples[0])
		}
		return nil, err
	})
	return report, err
}

func (s *server) measureLoad(ctx context.Context, run scriptedAgent, options PatternOptions, report *PatternReport) error {
	began := time.Now()
	working, alive := errgroup.WithContext(ctx)
	responses := make([][]float64, options.Agents)
	for i := range responses {
		working.Go(func() error {
			// Agents that all moved in step would make every turn a burst.
			err := wait.For(alive, options.Think*time.Duration(i)/time.Duration(options.Agents))
			for err == nil && (len(responses[i]) == 0 || time.Since(began) < options.Duration) {
				asked := time.Now()
				err = run(alive, s, agentRequest{think: options.Think, finished: func(int) {}})
				responses[i] = append(responses[i], time.Since(asked).Seconds()*1000)
			}
			return err
		})
	}
	working.Go(func() error {
		for time.Since(began) < options.Duration {
			bytes, err := s.group.Footprint()
			if err := errors.Join(err, wait.For(alive, memoryInterval)); err != nil {
				return err
			}
			report.PeakMemoryMB = max(report.PeakMemoryMB, float64(bytes)/(1<<20))
		}
		return nil
	})
	if err := working.Wait(); err != nil {
		return err
	}
	hours := time.Since(began).Hours()
	usage, err := s.Usage(ctx, client.UsageQuery{From: began.Format(time.RFC3339)})
	for _, row := range usage.Rows {
		report.CostPerHour += row.Cost / hours
	}
	report.ResponseMs = summarize(slices.Concat(responses...))
	return err
}

func (s *server) recovery(ctx context.Context, run scriptedAgent, think time.Duration) (time.Duration, error) {
	if err := s.awaitPools(ctx); err != nil {
		return 0, err
	}
	var killed, recovered time.Time
	killing, alive := errgroup.WithContext(ctx)
	err := run(alive, s, agentRequest{
		think: think, stalls: true,
		stalling: func() {
			killing.Go(func() error {
				// By then the command has its sandbox, which is the only one.
				err := wait.For(ctx, 2*time.Second)
				killed = time.Now()
				return errors.Join(err, s.killAll(ctx))
			})
		},
		finished: func(turn int) {
			if turn == fatalTurn {
				recovered = time.Now()
			}
		},
	})
	err = errors.Join(err, killing.Wait())
	return recovered.Sub(killed), err
}
