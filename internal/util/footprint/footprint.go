// Package footprint measures the memory of processes, and chooses which to kill when a sandbox is over its limit.
package footprint

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
)

// Largest picks process groups that together hold about wanted bytes. It picks whole groups, because a command that
// lost only some of its workers would continue, and might even succeed.
func Largest(sizes map[int32]int64, wanted int64) []int32 {
	groups := slices.SortedFunc(maps.Keys(sizes), func(a, b int32) int { return cmp.Compare(sizes[b], sizes[a]) })
	for i, group := range groups {
		// Groups far smaller than the largest are not the cause, so killing them would not help.
		if wanted <= 0 || sizes[group] < sizes[groups[0]]/8 {
			return groups[:i]
		}
		wanted -= sizes[group]
	}
	return groups
}

// Of returns a Linux process's group id, as numbered in its own PID namespace, and its unreclaimable memory. ok is
// false for the agent, a kernel thread, or a process that has exited.
func Of(pid int) (group int32, bytes int64, ok bool) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	return parseStatus(string(status))
}

// The kernel escapes newlines in a process's name, so a process cannot forge a line.
func parseStatus(status string) (group int32, bytes int64, ok bool) {
	for line := range strings.Lines(status) {
		fields := strings.Fields(line)
		if len(fields) < 2 {
			continue
		}
		switch fields[0] {
		case "NSpgid:":
			innermost, _ := strconv.ParseInt(fields[len(fields)-1], 10, 32)
			group = int32(innermost)
		case "RssAnon:", "RssShmem:":
			kilobytes, _ := strconv.ParseUint(fields[1], 10, 40)
			bytes += int64(kilobytes) << 10
		}
	}
	return group, bytes, group > 1
}
