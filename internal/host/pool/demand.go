package pool

import (
	"cmp"
	"slices"
	"time"

	"cubby/internal/host/machine"
)

const (
	// A burst ends after burstGap with no create, or after shortBurstGap if the pool is full again by then.
	burstGap      = time.Second
	shortBurstGap = 250 * time.Millisecond
)

// demand is a pool's recent creates, grouped into bursts, oldest first.
type demand []burst

type burst struct {
	creates int
	last    time.Time
}

// add counts a create. PoolIsFull says that refills have caught up with the earlier ones.
func (d *demand) add(now time.Time, poolIsFull bool) {
	if !d.hasCreateWithin(now, shortBurstGap) && (poolIsFull || !d.hasCreateWithin(now, burstGap)) {
		*d = append(*d, burst{})
	}
	latest := &(*d)[len(*d)-1]
	latest.creates++
	latest.last = now
}

func (d demand) hasCreateWithin(now time.Time, span time.Duration) bool {
	return len(d) > 0 && now.Sub(d[len(d)-1].last) < span
}

// expire forgets the bursts that ended more than machine.DemandWindow ago.
func (d *demand) expire(now time.Time) {
	for len(*d) > 0 && now.Sub((*d)[0].last) > machine.DemandWindow {
		*d = (*d)[1:]
	}
}

// size is how many machines are worth keeping ready. Only demand that has come twice counts: that is the
// second largest burst, or one machine for each create after the first, up to maxSteady.
func (d demand) size(maxSteady int) int {
	var total, largest, second int
	for _, each := range d {
		total += each.creates
		largest, second = max(largest, each.creates), max(second, min(largest, each.creates))
	}
	return max(second, min(total-1, maxSteady))
}

// wish asks for a number of machines that each take the same memory.
type wish struct {
	machines     int
	machineBytes int64
}

func (w wish) bytes() int64 { return int64(w.machines) * w.machineBytes }

// divide returns how many machines each wish gets out of a budget in bytes.
// Each has an equal share, and what the smaller ones leave goes to the larger.
func divide(budget int64, wishes []wish) []int {
	order := make([]int, len(wishes))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(wishes[a].bytes(), wishes[b].bytes()) })
	granted := make([]int, len(wishes))
	for served, i := range order {
		share := max(budget, 0) / int64(len(order)-served)
		granted[i] = min(wishes[i].machines, int(share/wishes[i].machineBytes))
		budget -= int64(granted[i]) * wishes[i].machineBytes
	}
	return granted
}
