package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"
)

// otherBuild names the baseline when two builds are compared.
const otherBuild = "the other build"

// compareBuilds runs a benchmark on both builds in turns, each in a rig of its own.
func compareBuilds(ctx context.Context, options Options, run func(*rig)) ([]Row, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	measure := func(binary string, endTurn func()) ([]Row, error) {
		options := options
		options.Binary = binary
		return withRig(ctx, options, func(r *rig) {
			r.endTurn = func() {
				// Neither build may pay for what the other does in the background.
				awaitQuiet(ctx, r.group, settleTime)
				endTurn()
			}
			run(r)
		})
	}
	var ours, theirs []Row
	var ourErr, theirErr error
	inTurns(
		func(endTurn func()) {
			if ours, ourErr = measure(options.Binary, endTurn); ourErr != nil {
				cancel()
			}
		},
		func(endTurn func()) { theirs, theirErr = measure(options.Against, endTurn) })
	if theirErr != nil && (ourErr == nil || !errors.Is(theirErr, context.Canceled)) {
		ourErr = errors.Join(ourErr, fmt.Errorf("%s: %w", otherBuild, theirErr))
	}
	return againstBuild(ours, theirs), ourErr
}

// inTurns returns when all runs have. Only one goes on at a time, until it returns or ends its turn.
func inTurns(runs ...func(endTurn func())) {
	var queue []func() (_ struct{}, unfinished bool)
	for _, run := range runs {
		takeTurn, _ := iter.Pull(func(yield func(struct{}) bool) {
			run(func() { yield(struct{}{}) })
		})
		queue = append(queue, takeTurn)
	}
	for ; len(queue) > 0; queue = queue[1:] {
		if _, unfinished := queue[0](); unfinished {
			queue = append(queue, queue[0])
		}
	}
}

// againstBuild gives each of our rows the other build's as its baseline. A row that the other build lacks has none.
func againstBuild(ours, theirs []Row) (rows []Row) {
	for _, own := range ours {
		same := func(other Row) bool { return other.Work == own.Work && other.Unit == own.Unit }
		if slices.ContainsFunc(rows, same) {
			continue // It was listed once for each of its usual baselines.
		}
		row := Row{Work: own.Work, Unit: own.Unit, Cubby: own.Cubby, Met: true}
		if i := slices.IndexFunc(theirs, same); i >= 0 {
			row = row.against(otherBuild, theirs[i].Cubby, cmp.Or(own.buildTarget, 1))
		}
		if own.Absolute {
			row = row.atMost(own.Target)
		}
		rows = append(rows, row)
	}
	return rows
}

// wantsBaselines is false when two builds are compared. The bare baselines use this build's
// internals, which would not fit the other's binary.
func (r *rig) wantsBaselines() bool { return r.Against == "" }

// skipped is the trial of a baseline that is not wanted.
func skipped() time.Duration { return 0 }
