package bench

import (
	"math"
	"slices"
	"time"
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

// figure makes the row for something that has neither a baseline nor a target.
func figure(work, unit string, samples ...float64) Row {
	return Row{Work: work, Unit: unit, Cubby: summarize(samples), Met: true}
}

// atMost gives a figure a limit of its own.
func (row Row) atMost(limit float64) Row {
	row.Target, row.Met = limit, row.Cubby.Median <= limit
	return row
}

// compare makes the row for work that may take target times as long as its baseline, or any time if target is zero.
func compare(work string, ours []float64, against string, theirs []float64, target float64) Row {
	row := figure(work, "ms", ours...)
	row.Against, row.Baseline, row.Target = against, new(summarize(theirs)), target
	row.Ratio = row.Cubby.Median / row.Baseline.Median
	row.Met = target == 0 || row.Ratio <= target
	return row
}

// trial does something once, and returns the part of the time that counts.
type trial func() time.Duration

// timed is the trial in which all of work counts.
func timed(work func()) trial {
	return func() time.Duration {
		start := time.Now()
		work()
		return time.Since(start)
	}
}

func milliseconds(length time.Duration) float64 { return length.Seconds() * 1000 }

// settleTime lets the last trial's background work finish, so that the next trial does not pay for it.
const settleTime = 30 * time.Millisecond

// interleave returns each trial's milliseconds over some rounds, after one warm-up round.
func (r *rig) interleave(rounds int, trials ...trial) [][]float64 {
	samples := make([][]float64, len(trials))
	for round := range rounds + 1 {
		for i, each := range trials {
			r.sleep(settleTime)
			if took := each(); round > 0 {
				samples[i] = append(samples[i], milliseconds(took))
			}
		}
	}
	return samples
}
