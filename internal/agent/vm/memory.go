package vm

import (
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"cubby/internal/agent/procfs"
	"cubby/internal/util/footprint"
)

const (
	// cacheRoom lies between the limit and the point where the kernel slows commands
	// down, so that those within the limit still have room for their programs.
	cacheRoom = 32 << 20
	// settleTime is how long killed processes get to give their memory back.
	settleTime = 2 * time.Second
)

// guardMemory kills whole process groups and has their owners told, where the
// kernel would kill one process without a word. The kernel holds commands back
// meanwhile, which leaves the agent the memory to do it.
func (k *Kernel) guardMemory(limit int64, kill func(groups []int32, limitBytes uint64)) error {
	if err := setControl(commandsCgroup+"/memory.high", limit+cacheRoom); err != nil {
		return err
	}
	events, err := unix.Open(commandsCgroup+"/memory.events", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	go func() {
		// Memory that no kill frees, such as a tmpfs, is borne until it grows, so that its owner can clean up.
		borne := limit
		for buffer := make([]byte, 512); ; {
			_, _ = unix.Pread(events, buffer, 0)
			_, _ = unix.Poll([]unix.PollFd{{Fd: int32(events), Events: unix.POLLPRI}}, -1)
			used := pinnedMemory()
			if used > borne {
				used = k.relieve(used, limit, kill)
				borne = used + cacheRoom/2
			}
			if used <= limit {
				borne = limit
			}
		}
	}()
	return nil
}

// relieve leaves a fifth of the memory free if it can, and returns what is still used.
func (k *Kernel) relieve(used, limit int64, kill func(groups []int32, limitBytes uint64)) int64 {
	sizes := map[int32]int64{}
	for _, process := range procfs.List() {
		if group, bytes, ok := footprint.Of(process.Pid); ok {
			sizes[group] += bytes
		}
	}
	groups := footprint.Largest(sizes, used-limit*4/5)
	kill(groups, uint64(limit))
	select {
	case k.killed <- groups:
	default:
	}
	// Looking again at once would kill the innocent for memory that is on its way back.
	for end := time.Now().Add(settleTime); used > limit && time.Now().Before(end); used = pinnedMemory() {
		time.Sleep(10 * time.Millisecond)
	}
	return used
}

// pinnedMemory is what the commands hold that the kernel cannot reclaim.
func pinnedMemory() (bytes int64) {
	stat, _ := os.ReadFile(commandsCgroup + "/memory.stat")
	for line := range strings.Lines(string(stat)) {
		switch name, value, _ := strings.Cut(strings.TrimSpace(line), " "); name {
		case "anon", "shmem", "pagetables", "kernel_stack", "slab_unreclaimable":
			number, _ := strconv.ParseInt(value, 10, 64)
			bytes += number
		}
	}
	return bytes
}
