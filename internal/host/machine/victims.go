package machine

import (
	"cmp"
	"slices"
	"time"

	"cubby/internal/host/capacity"
)

const (
	// timeSlice is how long an active sandbox keeps its machine before another with traffic may displace it.
	timeSlice = 10 * time.Second
	// worthKilling is the least memory for which a sandbox loses a process.
	worthKilling = 64 << 20
)

// candidate is a machine that holds memory, at one moment.
type candidate struct {
	machine *Machine
	// owner is nil for a build step, and for a machine that its sandbox has just left.
	owner Owner
	OwnerStatus

	memory, saveCost int64
	// saved is runtime.Usage.Saved.
	saved int64
	// lastFit is what it held when the host last had room.
	lastFit int64
	canSwap bool
	// computing is measured only when room is made for another machine.
	computing bool
}

// leastActive picks sandboxes to swap out until they free that many bytes, and reports whether they do.
// Those with open requests come last. One whose save needs more than is free is passed over.
func leastActive(all []candidate, bytes, free int64, eligible func(candidate) bool) (victims []candidate, enough bool) {
	all = slices.Clone(all)
	slices.SortStableFunc(all, func(a, b candidate) int {
		switch {
		case a.HasRequests == b.HasRequests:
			return cmp.Compare(b.Idle, a.Idle)
		case a.HasRequests:
			return 1
		}
		return -1
	})
	for _, each := range all {
		if bytes > 0 && each.canSwap && each.saveCost <= free && eligible(each) {
			victims, bytes = append(victims, each), bytes-each.memory
		}
	}
	return victims, bytes <= 0
}

// victimsOfShortage picks the sandboxes to swap out when free memory is below the low watermark.
//
// A sandbox that would not fit even with all others gone could never come back. It is swapped
// out only if it did not cause the shortage, since then it fits again once the cause has passed.
func victimsOfShortage(all []candidate, free int64, marks capacity.Watermarks) []candidate {
	var held int64
	for _, each := range all {
		held += each.memory
	}
	lacked := marks.Low - free
	victims, _ := leastActive(all, lacked, marks.ForSaves(free), func(each candidate) bool {
		fitsAlone := held-each.memory >= lacked
		hasGrown := each.memory+each.saved > each.lastFit+worthKilling
		return fitsAlone || !hasGrown && free < marks.Critical
	})
	return victims
}

// These three say which sandboxes a start or a save may displace.

func nobody(candidate) bool { return false }

func isIdle(each candidate) bool {
	return !each.HasRequests && !each.computing && each.Age > time.Second
}

func hadTimeSlice(each candidate) bool { return isIdle(each) || each.Age > timeSlice }
