package machine

import (
	"sync"
	"time"
)

// halts holds the host's reasons to keep a machine from running.
type halts struct {
	mu                sync.Mutex
	noLease, noMemory bool
	// lifted counts the saves and kills that need the machine to run although the host has no memory.
	lifted int
	// noMemoryAt is the last time that noMemory was true.
	noMemoryAt time.Time
}

func (h *halts) isHalted() bool { return h.noLease || h.noMemory && h.lifted == 0 }

func (m *Machine) changeHalts(change func(*halts)) {
	m.halts.mu.Lock()
	defer m.halts.mu.Unlock()
	wasHalted := m.halts.isHalted()
	if m.halts.noMemory {
		m.halts.noMemoryAt = time.Now()
	}
	change(&m.halts)
	if m.halts.isHalted() != wasHalted {
		m.SetHalted(!wasHalted)
	}
}

func (m *Machine) haltedForMemorySince(at time.Time) bool {
	m.halts.mu.Lock()
	defer m.halts.mu.Unlock()
	return m.halts.noMemoryAt.After(at)
}

func (m *Machine) liftMemoryHalt() (restore func()) {
	m.changeHalts(func(state *halts) { state.lifted++ })
	return sync.OnceFunc(func() { m.changeHalts(func(state *halts) { state.lifted-- }) })
}

// haltForMemory leaves out machines that are starting, since others wait for those. They are aborted instead.
func (h *Host) haltForMemory(halted bool) {
	for _, m := range h.inUse() {
		m.changeHalts(func(state *halts) { state.noMemory = halted })
	}
}
