package sandbox

import (
	"cmp"
	"slices"
	"time"

	"cubby/internal/host/capacity"
)

const (
	// shortestTurn is how long a sandbox that is in use keeps its machine before another that waits may have the room.
	shortestTurn = 10 * time.Second
	// worthKilling is the least memory for which a sandbox loses a process.
	worthKilling = 64 << 20
)

// occupant is a machine that holds memory, as of one look at the host.
type occupant struct {
	machine *machine
	// running is nil for the machine of a build.
	running *live

	memory, saveCost int64
	// fitted is what it held when the host last had room.
	fitted int64
	// canSave says that it can be saved with its memory.
	canSave bool
	// inUse says that it has open requests. Computing is known only when room is made for another.
	inUse, computing bool
	// idle is the time since it was last active, and age since it got its machine.
	idle, age time.Duration
}

// leastActive picks sandboxes to save until they free that many bytes, and reports whether they do.
// Those with open requests come last. One whose save needs more than is free is passed over.
func leastActive(all []occupant, bytes, free int64, eligible func(occupant) bool) (victims []occupant, enough bool) {
	all = slices.Clone(all)
	slices.SortStableFunc(all, func(a, b occupant) int {
		switch {
		case a.inUse == b.inUse:
			return cmp.Compare(b.idle, a.idle)
		case a.inUse:
			return 1
		}
		return -1
	})
	for _, each := range all {
		if bytes > 0 && each.canSave && each.saveCost <= free && eligible(each) {
			victims, bytes = append(victims, each), bytes-each.memory
		}
	}
	return victims, bytes <= 0
}

// victimsOfShortage picks those to save when free memory is below the low watermark.
//
// A sandbox that would not fit even if all the others were gone could never come back. It is
// saved only if it is not the cause, since then it fits again once the cause has passed.
func victimsOfShortage(all []occupant, free int64, marks capacity.Watermarks) []occupant {
	held, lacked := totalMemory(all), marks.Low-free
	victims, _ := leastActive(all, lacked, marks.ForSaves(free), func(each occupant) bool {
		fitsAlone := held-each.memory >= lacked
		isBlameless := each.memory <= each.fitted+worthKilling
		return fitsAlone || isBlameless && free < marks.Critical
	})
	return victims
}

func totalMemory(all []occupant) (bytes int64) {
	for _, each := range all {
		bytes += each.memory
	}
	return bytes
}

// These say which sandboxes give way to another.

func nobody(occupant) bool { return false }

func unused(each occupant) bool { return !each.inUse && !each.computing && each.age > time.Second }

func hadItsTurn(each occupant) bool { return unused(each) || each.age > shortestTurn }

// largest gives the occupant that should lose a process, if any is worth it.
func largest(all []occupant) (occupant, bool) {
	if len(all) == 0 {
		return occupant{}, false
	}
	found := slices.MaxFunc(all, func(a, b occupant) int { return cmp.Compare(a.memory, b.memory) })
	return found, found.memory >= worthKilling
}
