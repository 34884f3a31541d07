package pool

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"cubby/internal/host/machine"
)

const seeds = 500

func eachSeed(t *testing.T, holds func(random *rand.Rand) error) {
	t.Helper()
	for seed := range uint64(seeds) {
		if err := holds(rand.New(rand.NewPCG(seed, 0))); err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
	}
}

// history plays creates to a demand, on a clock of its own.
type history struct {
	demand
	random *rand.Rand
	now    time.Time
}

func (h *history) sleep(least, below time.Duration) {
	h.now = h.now.Add(least + time.Duration(h.random.Int64N(int64(below-least))))
	h.expire(h.now)
}

// burst begins a new one, and finds the pool short throughout.
func (h *history) burst(creates int) {
	h.sleep(burstGap, 6*time.Second)
	for range creates {
		h.add(h.now, false)
		h.sleep(0, burstGap)
	}
}

func TestTheSizeIsTheSecondLargestBurst(t *testing.T) {
	eachSeed(t, func(random *rand.Rand) error {
		h, sizes := history{random: random}, []int{0}
		for range 8 {
			creates := 1 + random.IntN(30)
			h.burst(creates)
			sizes = append(sizes, creates)
			slices.Sort(sizes)
			if got := h.size(0); got != sizes[len(sizes)-2] {
				return fmt.Errorf("got %d for the bursts %v", got, sizes)
			}
		}
		return nil
	})
}

func TestOneBurstOfAnyLengthAddsOnlyTheSteadySize(t *testing.T) {
	eachSeed(t, func(random *rand.Rand) error {
		h, creates, maxSteady := history{random: random}, 1+random.IntN(2000), random.IntN(5)
		for range creates {
			h.add(h.now, random.IntN(2) == 0)
			h.sleep(0, shortBurstGap)
		}
		if got := h.size(maxSteady); got != min(creates-1, maxSteady) {
			return fmt.Errorf("got %d for %d creates", got, creates)
		}
		return nil
	})
}

func TestCreatesThatRefillsKeepUpWithAreNoBurstAndHideNone(t *testing.T) {
	eachSeed(t, func(random *rand.Rand) error {
		h, spike := history{random: random}, 2+random.IntN(50)
		for _, want := range []int{1, spike} {
			for range 20 {
				h.add(h.now, true)
				h.sleep(shortBurstGap, burstGap)
			}
			for i := range spike {
				h.add(h.now, i == 0)
			}
			h.sleep(shortBurstGap, burstGap)
			if got := h.size(0); got != want {
				return fmt.Errorf("got %d, want %d", got, want)
			}
		}
		return nil
	})
}

func TestWithNoCreatesTheSizeOnlyFallsAndEndsAtZero(t *testing.T) {
	eachSeed(t, func(random *rand.Rand) error {
		h := history{random: random}
		for range random.IntN(40) {
			h.burst(1 + random.IntN(30))
		}
		for end := h.now.Add(machine.DemandWindow); !h.now.After(end); {
			before := h.size(4)
			h.sleep(0, time.Minute)
			if after := h.size(4); after > before {
				return fmt.Errorf("it rose from %d to %d", before, after)
			}
		}
		if h.size(4) != 0 || len(h.demand) > 0 {
			return fmt.Errorf("%v is left", h.demand)
		}
		return nil
	})
}

func TestABudgetIsDividedFairlyAndNeverExceeded(t *testing.T) {
	eachSeed(t, func(random *rand.Rand) error {
		wishes := make([]wish, 1+random.IntN(6))
		var asked, given int64
		for i := range wishes {
			wishes[i] = wish{machines: random.IntN(40), machineBytes: 1 + random.Int64N(100)}
			asked += wishes[i].bytes()
		}
		budget := random.Int64N(2*asked+1) - asked/8
		granted := divide(budget, wishes)
		for i, each := range wishes {
			fair := min(each.machines, int(max(budget, 0)/int64(len(wishes))/each.machineBytes))
			if granted[i] < fair || granted[i] > each.machines {
				return fmt.Errorf("%d gave %v to %v", budget, granted, wishes)
			}
			given += int64(granted[i]) * each.machineBytes
		}
		if given > max(budget, 0) || budget >= asked && given != asked {
			return fmt.Errorf("%d gave %v to %v", budget, granted, wishes)
		}
		return nil
	})
}
