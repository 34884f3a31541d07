package gvisor

import (
	"os"
	"sync"
	"time"
)

// recountTimeout is the longest that the OOM watcher waits for gVisor's kernel to count its shared pages.
const recountTimeout = time.Second

// clones counts the machines that were restored from each saved memory, or are being restored.
// Sharing costs one copy of the memory and slower first writes, so it is worthwhile only for several.
type clones struct {
	shareAbove int64

	mu     sync.Mutex
	counts map[string]int
}

func (c *clones) add(memory string) (remove func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.counts[memory]++
	return sync.OnceFunc(func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.counts[memory]--; c.counts[memory] == 0 {
			delete(c.counts, memory)
		}
	})
}

func (c *clones) count(memory string) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.counts[memory]
}

// sharedBytes returns the memory that the guest shares with other clones, which its cgroup does not count.
// It only ever falls, and the figure may be a second old.
func (m *machine) sharedBytes() int64 {
	if m.sharesNothing.Load() {
		return 0
	}
	pages := m.status().SharedPages
	m.sharesNothing.Store(pages == 0)
	return int64(pages) * int64(os.Getpagesize())
}

// recountShared returns a figure that is no older than the call, so that a page that has just been copied does not
// count twice. Without an answer it returns 0, and the cgroup's limit still holds.
func (m *machine) recountShared() int64 {
	// The first count to finish may have begun before this call.
	wanted := m.status().Recounts + 2
	for deadline := time.Now().Add(recountTimeout); time.Now().Before(deadline) && m.Alive.Err() == nil; {
		m.Main.Signal(RecountSignal)
		m.Sleep(time.Millisecond)
		if int32(m.status().Recounts-wanted) >= 0 {
			return m.sharedBytes()
		}
	}
	return 0
}
