package vm

import (
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"cubby/internal/agent/procfs"
	"cubby/internal/agent/spawn"
	"cubby/internal/util/footprint"
)

const (
	// pageCacheMargin lies between the limit and memory.high, where the kernel throttles commands, so that commands
	// within the limit still have page cache for their executables.
	pageCacheMargin = 32 << 20
	// reclaimTimeout is how long killed processes get to free their memory.
	reclaimTimeout = 2 * time.Second
)

// startOOMWatcher starts a user-space OOM killer. It kills whole process groups and reports the reason to their
// commands, where the kernel would silently kill one process. Meanwhile the kernel throttles the commands, which
// leaves the agent enough memory to act.
func (k *Kernel) startOOMWatcher(limit int64) error {
	if err := writeSetting(commandsCgroup+"/memory.high", limit+pageCacheMargin); err != nil {
		return err
	}
	events, err := unix.Open(commandsCgroup+"/memory.events", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	go func() {
		// Memory that no kill frees, such as a tmpfs, is tolerated until it grows, so that its owner can clean up.
		tolerated := limit
		for buffer := make([]byte, 512); ; {
			_, _ = unix.Pread(events, buffer, 0)
			_, _ = unix.Poll([]unix.PollFd{{Fd: int32(events), Events: unix.POLLPRI}}, -1)
			used := unreclaimableMemory()
			if used > tolerated {
				used = k.killLargest(used, limit)
				tolerated = used + pageCacheMargin/2
			}
			if used <= limit {
				tolerated = limit
			}
		}
	}()
	return nil
}

// killLargest kills process groups until about a fifth of the limit is free, and returns the memory still in use.
func (k *Kernel) killLargest(used, limit int64) int64 {
	sizes := map[int32]int64{}
	for _, process := range procfs.List() {
		if group, bytes, ok := footprint.Of(process.Pid); ok {
			sizes[group] += bytes
		}
	}
	groups := footprint.Largest(sizes, used-limit*4/5)
	k.spawner.KillGroups(groups, spawn.MemoryLimitReason(uint64(limit)))
	select {
	case k.killed <- groups:
	default:
	}
	// Returning at once would get more groups killed for memory that is still being freed.
	for end := time.Now().Add(reclaimTimeout); used > limit && time.Now().Before(end); used = unreclaimableMemory() {
		time.Sleep(10 * time.Millisecond)
	}
	return used
}

// unreclaimableMemory returns the commands' memory that the kernel cannot reclaim.
func unreclaimableMemory() (bytes int64) {
	stat, _ := os.ReadFile(commandsCgroup + "/memory.stat")
	for line := range strings.Lines(string(stat)) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		switch name {
		case "anon", "shmem", "pagetables", "kernel_stack", "slab_unreclaimable":
			number, _ := strconv.ParseInt(value, 10, 64)
			bytes += number
		}
	}
	return bytes
}
