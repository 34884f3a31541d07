package cgroup

import (
	"errors"
	"fmt"
	"os"
)

// Lineage lists the group and its ancestors, as far as they can be seen.
func (g Group) Lineage() (groups []Group) {
	for ; ; g = g.Parent() {
		if _, err := g.read("memory", "cgroup.procs"); err != nil {
			return groups
		}
		groups = append(groups, g)
	}
}

// OwnMemoryLimit is the limit that the group itself sets, if it sets one.
func (g Group) OwnMemoryLimit() (limit int64, limited bool) {
	// The root has no such file, and no limit reads as "max".
	limit, err := g.number("memory", g.memoryLimitFile())
	return limit, err == nil
}

// Unreclaimable is what the group holds that the kernel cannot take back. Cgroup v1 does not
// say how much of the kernel's own memory is cache, so that part counts up to mostForKernel.
func (g Group) Unreclaimable(mostForKernel int64) (int64, error) {
	memory, err := g.Memory()
	charged, chargedErr := g.charged()
	kernel := charged - memory.Pinned - memory.Cache
	if g.Unified {
		stat, _ := g.counters("memory", "memory.stat")
		kernel -= stat["slab_reclaimable"]
	}
	return memory.Pinned + min(max(kernel, 0), mostForKernel), errors.Join(err, chargedErr)
}

// ReachedOwnMemoryLimit tells a kill at the group's own limit from one for an ancestor's, or the host's.
// On cgroup v1 only a no is certain: page cache that touched the limit counts too.
func (g Group) ReachedOwnMemoryLimit() bool {
	if g.Unified {
		events, _ := g.counters("memory", "memory.events")
		return events["oom"] > 0
	}
	hits, _ := g.number("memory", "memory.failcnt")
	return hits > 0
}

// PreferAsOOMVictim has the kernel kill the group's processes, and those that they start, before any other.
func (g Group) PreferAsOOMVictim() {
	pids, _ := g.Processes()
	for _, pid := range pids {
		// On v1, the thread that starts a machine is in its group for a moment.
		if pid != os.Getpid() {
			_ = writeControl(fmt.Sprintf("/proc/%d/oom_score_adj", pid), 1000) // It may have ended.
		}
	}
}
