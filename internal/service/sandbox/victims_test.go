package sandbox

import (
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"cubby/internal/host/capacity"
)

const megabyte = 1 << 20

func TestTheLeastActiveAreSavedFirstAndNoMoreThanIsNeeded(t *testing.T) {
	occupants := rapid.SliceOf(rapid.Custom(func(t *rapid.T) occupant {
		return occupant{
			machine: new(machine), memory: rapid.Int64Range(1, 1000).Draw(t, "memory"), saveCost: rapid.Int64Range(0, 200).Draw(t, "cost"),
			canSave: rapid.Bool().Draw(t, "canSave"), inUse: rapid.Bool().Draw(t, "inUse"), idle: time.Duration(rapid.IntRange(0, 50).Draw(t, "idle")),
		}
	}))
	rapid.Check(t, func(t *rapid.T) {
		all, lacked := occupants.Draw(t, "all"), rapid.Int64Range(1, 3000).Draw(t, "lacked")
		victims, enough := leastActive(all, lacked, 100, func(occupant) bool { return true })
		for _, victim := range victims {
			if lacked <= 0 || !victim.canSave || victim.saveCost > 100 {
				t.Fatalf("%+v is saved with %d still lacked", victim, lacked)
			}
			lacked -= victim.memory
		}
		if enough != (lacked <= 0) {
			t.Fatalf("enough is %v with %d lacked", enough, lacked)
		}
		for _, spared := range all {
			if slices.Contains(victims, spared) || !spared.canSave || spared.saveCost > 100 {
				continue
			}
			isMoreActive := func(victim occupant) bool {
				return victim.inUse && !spared.inUse || victim.inUse == spared.inUse && victim.idle < spared.idle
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
		fitted, others, free int64
		saved                bool
	}{
		"the others are in its way":       {fitted: 100, others: 500, free: 300, saved: true},
		"it has outgrown the host":        {fitted: 100, free: 100},
		"another program took the memory": {fitted: 900, free: 100, saved: true},
		"the same, but not much of it":    {fitted: 900, free: 300},
	} {
		all := []occupant{{memory: 900 * megabyte, fitted: c.fitted * megabyte, canSave: true}, {memory: c.others * megabyte}}
		if victims := victimsOfShortage(all, c.free*megabyte, marks); (len(victims) == 1) != c.saved {
			t.Errorf("%s: saved %+v", name, victims)
		}
	}
}
