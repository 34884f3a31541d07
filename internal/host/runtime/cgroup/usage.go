package cgroup

import (
	"errors"
	"strconv"
	"strings"
	"time"
)

// Memory is what a group holds, in bytes.
type Memory struct {
	// Pinned is anonymous and shared memory, which the kernel cannot reclaim.
	Pinned int64
	// Anonymous is the part of Pinned that is not shared.
	Anonymous int64
	Cache     int64
}

// Memory measures the group and its descendants.
func (g Group) Memory() (Memory, error) {
	stat, err := g.counters("memory", "memory.stat")
	anonymous, shared, file := stat["total_rss"], stat["total_shmem"], stat["total_cache"]
	if g.Unified {
		anonymous, shared, file = stat["anon"], stat["shmem"], stat["file"]
	}
	return Memory{Pinned: anonymous + shared, Anonymous: anonymous, Cache: file - shared}, err
}

// Footprint returns all memory charged to the group except page cache. That includes kernel stacks and page tables.
func (g Group) Footprint() (int64, error) {
	memory, err := g.Memory()
	charged, chargedErr := g.charged()
	return charged - memory.Cache, errors.Join(err, chargedErr)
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

func (g Group) charged() (int64, error) {
	return g.number("memory", g.byVersion("memory.usage_in_bytes", "memory.current"))
}

func (g Group) number(controller, file string) (int64, error) {
	text, err := g.read(controller, file)
	if err != nil {
		return 0, err
	}
	return strconv.ParseInt(text, 10, 64)
}

// CPUTime returns the CPU time that the group has used since it was created.
func (g Group) CPUTime() (time.Duration, error) {
	if g.Unified {
		stat, err := g.counters("cpu", "cpu.stat")
		return time.Duration(stat["usage_usec"]) * time.Microsecond, err
	}
	nanoseconds, err := g.number("cpuacct", "cpuacct.usage")
	return time.Duration(nanoseconds), err
}

// HitMemoryLimit reports whether the kernel has killed a process of the group for memory.
func (g Group) HitMemoryLimit() bool {
	events, _ := g.counters("memory", g.byVersion("memory.oom_control", "memory.events"))
	return events["oom_kill"] > 0
}

// HitTaskLimit reports whether the kernel has refused the group a process or thread.
func (g Group) HitTaskLimit() bool {
	events, _ := g.counters("pids", "pids.events")
	return events["max"] > 0
}

func (g Group) counters(controller, file string) (map[string]int64, error) {
	text, err := g.read(controller, file)
	counters := map[string]int64{}
	for line := range strings.SplitSeq(text, "\n") {
		name, value, _ := strings.Cut(line, " ")
		counters[name], _ = strconv.ParseInt(value, 10, 64)
	}
	return counters, err
}
