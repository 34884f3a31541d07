package bench

import (
	"context"
	"math"
	"slices"
	"time"

	"cubby/internal/util/wait"
)

// Row compares one piece of work with its baseline and target.
type Row struct {
	Benchmark string `json:"benchmark"`
	Work      string `json:"work"`
	// Unit is that of Cubby and of Baseline.
	Unit  string  `json:"unit"`
	Cubby Summary `json:"cubby"`
	// Against names the baseline. Without a baseline, Target bounds Cubby's median itself.
	Against  string   `json:"against,omitempty"`
	Baseline *Summary `json:"baseline,omitempty"`
	// Ratio is of the medians.
	Ratio float64 `json:"ratio,omitempty"`
	// Target is zero if there is none, and then Met is true.
	Target float64 `json:"target"`
	Met    bool    `json:"met"`
}

// Summary describes some samples.
type Summary struct {
	Samples int     `json:"samples"`
	Median  float64 `json:"median"`
	P95     float64 `json:"p95"`
	P99     float64 `json:"p99"`
}

// summarize uses nearest ranks, so each figure is a measured value.
func summarize(samples []float64) Summary {
	sorted := slices.Sorted(slices.Values(samples))
	rank := func(share float64) float64 { return sorted[int(math.Ceil(share*float64(len(sorted))))-1] }
	return Summary{Samples: len(sorted), Median: rank(0.5), P95: rank(0.95), P99: rank(0.99)}
}

// compare makes the row for work that may take target times as long as its baseline, or any time if target is zero.
func compare(work string, ours []float64, against string, theirs []float64, target float64) Row {
	row := Row{Work: work, Unit: "ms", Cubby: summarize(ours), Against: against, Baseline: new(summarize(theirs)), Target: target}
	row.Ratio = row.Cubby.Median / row.Baseline.Median
	row.Met = target == 0 || row.Ratio <= target
	return row
}

// bound makes the row for a figure with a limit of its own.
func bound(work string, value float64, unit string, limit float64) Row {
	return Row{Work: work, Unit: unit, Cubby: summarize([]float64{value}), Target: limit, Met: value <= limit}
}

// figure makes the row for something that has no target.
func figure(work string, value float64, unit string) Row {
	return Row{Work: work, Unit: unit, Cubby: summarize([]float64{value}), Met: true}
}

// timing makes the row for work that has neither a baseline nor a target.
func timing(work string, samples []float64) Row {
	return Row{Work: work, Unit: "ms", Cubby: summarize(samples), Met: true}
}

// trial does something once, and returns the part of the time that counts.
type trial func() (time.Duration, error)

// timed is the trial in which all of work counts.
func timed(work func() error) trial {
	return func() (time.Duration, error) {
		start := time.Now()
		err := work()
		return time.Since(start), err
	}
}

// settleTime lets the last trial's background work finish, so that the next trial does not pay for it.
const settleTime = 30 * time.Millisecond

// interleave returns each trial's milliseconds over some rounds, after one warm-up round.
func interleave(ctx context.Context, rounds int, trials ...trial) ([][]float64, error) {
	samples := make([][]float64, len(trials))
	for round := range rounds + 1 {
		for i, each := range trials {
			if err := wait.For(ctx, settleTime); err != nil {
				return nil, err
			}
			took, err := each()
			if err != nil {
				return nil, err
			}
			if round > 0 {
				samples[i] = append(samples[i], took.Seconds()*1000)
			}
		}
	}
	return samples, nil
}
