package cgroup

import (
	"errors"
	"fmt"
	"os"
)

// Lineage returns the group and its visible ancestors.
func (g Group) Lineage() (groups []Group) {
	for ; ; g = g.Parent() {
		if _, err := g.read("memory", "cgroup.procs"); err != nil {
			return groups
		}
		groups = append(groups, g)
	}
}

// OwnMemoryLimit returns the limit set on the group itself, ignoring its ancestors.
func (g Group) OwnMemoryLimit() (limit int64, limited bool) {
	// The root has no such file, and no limit reads as "max".
	limit, err := g.number("memory", g.memoryLimitFile())
	return limit, err == nil
}

// Unreclaimable returns the group's memory that the kernel cannot reclaim. Cgroup v1
// does not say how much kernel memory is cache, so kernel memory counts up to maxKernel.
func (g Group) Unreclaimable(maxKernel int64) (int64, error) {
	memory, err := g.Memory()
	charged, chargedErr := g.charged()
	kernel := charged - memory.Pinned - memory.Cache
	if g.Unified {
		stat, _ := g.counters("memory", "memory.stat")
		kernel -= stat["slab_reclaimable"]
	}
	return memory.Pinned + min(max(kernel, 0), maxKernel), errors.Join(err, chargedErr)
}

// ReachedOwnMemoryLimit distinguishes an OOM kill at the group's own limit from one at an ancestor's
// or the host's. On cgroup v1 only false is certain: page cache that touched the limit counts too.
func (g Group) ReachedOwnMemoryLimit() bool {
	if g.Unified {
		events, _ := g.counters("memory", "memory.events")
		return events["oom"] > 0
	}
	hits, _ := g.number("memory", "memory.failcnt")
	return hits > 0
}

// PreferAsOOMVictim makes the kernel's OOM killer choose the group's processes, and their children, first.
func (g Group) PreferAsOOMVictim() {
	pids, _ := g.Processes()
	for _, pid := range pids {
		// On v1, the thread that starts a machine is in its group for a moment.
		if pid != os.Getpid() {
			_ = writeControl(fmt.Sprintf("/proc/%d/oom_score_adj", pid), 1000) // The process may have exited.
		}
	}
}
