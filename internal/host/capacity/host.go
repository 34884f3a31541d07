package capacity

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"cubby/internal/host/runtime/cgroup"
)

// OfHost measures the memory that this process's cgroup may use, and the disk that holds dir.
func OfHost(dir string) (Measure, error) {
	own, err := cgroup.Own()
	if err != nil {
		return nil, err
	}
	lineage := own.Lineage()
	return func() (total, free Amount, err error) {
		var disk unix.Statfs_t
		if err := unix.Statfs(dir, &disk); err != nil {
			return total, free, err
		}
		total.Disk, free.Disk = int64(disk.Blocks)*disk.Bsize, int64(disk.Bavail)*disk.Bsize
		total.Memory, free.Memory, err = measureMemory(lineage)
		return total, free, err
	}, nil
}

// measureMemory reads every ancestor's limit each time: limits can
// change, and a high one that others share may have the least free.
func measureMemory(lineage []cgroup.Group) (total, free int64, err error) {
	host, err := readMeminfo("MemTotal", "MemAvailable", "SUnreclaim", "PageTables", "KernelStack", "VmallocUsed")
	if err != nil {
		return 0, 0, err
	}
	total, free = host["MemTotal"], host["MemAvailable"]
	for _, group := range lineage {
		limit, limited := group.OwnMemoryLimit()
		if !limited || limit >= host["MemTotal"] {
			continue
		}
		used, err := group.Unreclaimable(host["SUnreclaim"] + host["PageTables"] + max(host["KernelStack"], host["VmallocUsed"]))
		if err != nil {
			return 0, 0, err
		}
		total, free = min(total, limit), min(free, limit-used)
	}
	return total, free, nil
}

func readMeminfo(names ...string) (map[string]int64, error) {
	info, err := os.ReadFile("/proc/meminfo")
	if err != nil {
		return nil, err
	}
	bytes := map[string]int64{}
	for _, name := range names {
		var kilobytes int64
		_, rest, _ := strings.Cut(string(info), name+":")
		if _, err := fmt.Sscan(rest, &kilobytes); err != nil {
			return nil, fmt.Errorf("reading %s in /proc/meminfo: %w", name, err)
		}
		bytes[name] = kilobytes << 10
	}
	return bytes, nil
}
