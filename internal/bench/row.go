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
	// Against names the baseline.
	Against  string   `json:"against,omitempty"`
	Baseline *Summary `json:"baseline,omitempty"`
	// Ratio is of the medians.
	Ratio float64 `json:"ratio,omitempty"`
	// Target is zero if there is none, and then Met is true.
	Target float64 `json:"target"`
	// Absolute says that Target bounds Cubby's median itself, and not the ratio.
	Absolute bool `json:"absolute,omitempty"`
	Met      bool `json:"met"`

	// buildTarget is the target when another build is the baseline. Zero stands for 1.
	buildTarget float64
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
	row.Target, row.Absolute, row.Met = limit, true, row.Cubby.Median <= limit
	return row
}

// ofOtherBuild sets the highest share of another build's figure that this one may be.
func (row Row) ofOtherBuild(target float64) Row {
	row.buildTarget = target
	return row
}

// against gives a figure a baseline. It may be target times the baseline, or anything if target is zero.
func (row Row) against(name string, baseline Summary, target float64) Row {
	row.Against, row.Baseline, row.Target = name, &baseline, target
	if baseline.Median > 0 {
		row.Ratio = row.Cubby.Median / baseline.Median
	}
	row.Met = target == 0 || row.Cubby.Median <= target*baseline.Median
	return row
}

// compare makes the row for work that was timed beside its baseline.
func compare(work string, ours []float64, against string, theirs []float64, target float64) Row {
	return figure(work, "ms", ours...).against(against, summarize(theirs), target)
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

// interleave returns each trial's milliseconds over some rounds, after one warm-up round. Each round is one turn.
func (r *rig) interleave(rounds int, trials ...trial) [][]float64 {
	// The other build's set-up comes before the warm-up, since linking an image makes a server verify it again.
	r.endTurn()
	samples := make([][]float64, len(trials))
	for round := range rounds + 1 {
		for i, each := range trials {
			r.sleep(settleTime)
			if took := each(); round > 0 {
				samples[i] = append(samples[i], milliseconds(took))
			}
		}
		r.endTurn()
	}
	return samples
}
