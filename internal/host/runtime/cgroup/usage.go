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

func (g Group) charged() (int64, error) {
	file := "memory.usage_in_bytes"
	if g.Unified {
		file = "memory.current"
	}
	return g.number("memory", file)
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
	file := "memory.oom_control"
	if g.Unified {
		file = "memory.events"
	}
	events, _ := g.counters("memory", file)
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
