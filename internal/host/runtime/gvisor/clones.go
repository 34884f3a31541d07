package gvisor

import (
	"fmt"
	"os"
	"sync"
	"syscall"
	"time"
)

// recountTimeout is the longest that the OOM watcher waits for gVisor's kernel to count its shared pages.
const recountTimeout = time.Second

// clones counts the machines that come from each saved memory, and those that use each copy of shared pages.
// Sharing costs one copy of the memory and slower first writes, so it is worthwhile only for several.
type clones struct {
	shareAbove int64

	mu     sync.Mutex
	counts map[string]int
}

func (c *clones) add(key string) (remove func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.counts[key]++
	return sync.OnceFunc(func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.counts[key]--; c.counts[key] == 0 {
			delete(c.counts, key)
		}
	})
}

func (c *clones) count(key string) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.counts[key]
}

// findCopy notes the copy of shared pages that the machine's kernel has open, if any. An earlier server may have made it.
func (m *machine) findCopy() {
	var stat syscall.Stat_t
	if syscall.Stat(m.kernelFile("/memfd:"+SharedPagesName), &stat) == nil {
		m.copyKey, m.copyBytes = fmt.Sprint("copy ", stat.Ino), stat.Size
		m.leaveCopy = m.clones.add(m.copyKey)
	}
}

// partOfCopy divides the copy, which no machine's cgroup counts, among the machines that keep it in memory.
func (m *machine) partOfCopy() int64 {
	if m.copyBytes == 0 {
		return 0
	}
	return m.copyBytes / int64(max(m.clones.count(m.copyKey), 1))
}

// sharedBytes returns how much of the copy the guest still has. It only ever falls, and the figure may be a second old.
func (m *machine) sharedBytes() int64 {
	if m.copyBytes == 0 {
		return 0
	}
	return int64(m.status().SharedPages) * int64(os.Getpagesize())
}

// recountShared makes sharedBytes no older than the call, so that a page that has just been copied does not count twice.
// It reports whether the kernel answered.
func (m *machine) recountShared() bool {
	// The first count to finish may have begun before this call.
	wanted := m.status().Recounts + 2
	for deadline := time.Now().Add(recountTimeout); time.Now().Before(deadline) && m.Alive.Err() == nil; {
		m.Main.Signal(RecountSignal)
		m.Sleep(time.Millisecond)
		if int32(m.status().Recounts-wanted) >= 0 {
			return true
		}
	}
	return false
}
