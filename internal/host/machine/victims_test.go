package machine

import (
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"cubby/internal/host/capacity"
)

const megabyte = 1 << 20

func TestTheLeastActiveAreSavedFirstAndNoMoreThanIsNeeded(t *testing.T) {
	candidates := rapid.SliceOf(rapid.Custom(func(t *rapid.T) candidate {
		return candidate{
			machine: new(Machine), memory: rapid.Int64Range(1, 1000).Draw(t, "memory"),
			saveCost: rapid.Int64Range(0, 200).Draw(t, "cost"),
			canSwap:  rapid.Bool().Draw(t, "canSave"),
			OwnerStatus: OwnerStatus{
				HasRequests: rapid.Bool().Draw(t, "requests"),
				Idle:        time.Duration(rapid.IntRange(0, 50).Draw(t, "idle")),
			},
		}
	}))
	rapid.Check(t, func(t *rapid.T) {
		all, lacked := candidates.Draw(t, "all"), rapid.Int64Range(1, 3000).Draw(t, "lacked")
		victims, enough := leastActive(all, lacked, 100, func(candidate) bool { return true })
		for _, victim := range victims {
			if lacked <= 0 || !victim.canSwap || victim.saveCost > 100 {
				t.Fatalf("%+v is saved with %d still lacked", victim, lacked)
			}
			lacked -= victim.memory
		}
		if enough != (lacked <= 0) {
			t.Fatalf("enough is %v with %d lacked", enough, lacked)
		}
		for _, spared := range all {
			if slices.Contains(victims, spared) || !spared.canSwap || spared.saveCost > 100 {
				continue
			}
			isMoreActive := func(victim candidate) bool {
				return victim.HasRequests && !spared.HasRequests ||
					victim.HasRequests == spared.HasRequests && victim.Idle < spared.Idle
			}
			if !enough || slices.ContainsFunc(victims, isMoreActive) {
				t.Fatalf("%+v is spared, and these are not: %+v", spared, victims)
			}
		}
	})
}

func TestASandboxIsSavedOnlyIfItCanComeBack(t *testing.T) {
	marks := capacity.Watermarks{Low: 400 * megabyte, Critical: 200 * megabyte}
	for name, c := range map[string]struct {
		lastFit, others, free int64
		saved                 bool
	}{
		"the others are in its way":       {lastFit: 100, others: 500, free: 300, saved: true},
		"it has outgrown the host":        {lastFit: 100, free: 100},
		"another program took the memory": {lastFit: 900, free: 100, saved: true},
		"the same, but not much of it":    {lastFit: 900, free: 300},
	} {
		all := []candidate{{memory: 900 * megabyte, lastFit: c.lastFit * megabyte, canSwap: true}, {memory: c.others * megabyte}}
		if victims := victimsOfShortage(all, c.free*megabyte, marks); (len(victims) == 1) != c.saved {
			t.Errorf("%s: saved %+v", name, victims)
		}
	}
}
