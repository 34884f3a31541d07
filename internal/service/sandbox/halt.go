package sandbox

import (
	"maps"
	"slices"
	"sync"
	"time"

	"cubby/internal/host/agentclient"
	"cubby/internal/host/runtime"
)

// halts are a machine's reasons to stand still.
type halts struct {
	mu                sync.Mutex
	noLease, noMemory bool
	// lifted counts the saves and kills that need it to run, though the host has no memory.
	lifted int
	// memoryAt is the last time that noMemory held.
	memoryAt time.Time
}

func (h *halts) hold() bool { return h.noLease || h.noMemory && h.lifted == 0 }

func (c *machine) changeHalts(change func(*halts)) {
	c.halts.mu.Lock()
	defer c.halts.mu.Unlock()
	held := c.halts.hold()
	if c.halts.noMemory {
		c.halts.memoryAt = time.Now()
	}
	change(&c.halts)
	if c.halts.hold() != held {
		c.SetHalted(!held)
	}
}

func (c *machine) haltedForMemorySince(at time.Time) bool {
	c.halts.mu.Lock()
	defer c.halts.mu.Unlock()
	return c.halts.memoryAt.After(at)
}

func (c *machine) liftMemoryHalt() (restore func()) {
	c.changeHalts(func(h *halts) { h.lifted++ })
	return sync.OnceFunc(func() { c.changeHalts(func(h *halts) { h.lifted-- }) })
}

// haltForMemory leaves out machines that are starting, since others wait for those. They are aborted instead.
func (m *Manager) haltForMemory(halted bool) {
	for _, c := range m.machinesInUse() {
		c.changeHalts(func(h *halts) { h.noMemory = halted })
	}
}

// machinesInUse lists those that have been given to a sandbox or to a build.
func (m *Manager) machinesInUse() (found []*machine) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	for _, c := range m.machines {
		if c != nil && c.inUse.Load() {
			found = append(found, c)
		}
	}
	return found
}

// setHalted stops or continues every machine, as the node's lease lapses or is regained.
func (m *Manager) setHalted(halted bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.halted = halted
	for _, c := range m.machines {
		if c != nil {
			c.changeHalts(func(h *halts) { h.noLease = halted })
		}
	}
	if !halted {
		// What could not be recorded meanwhile is put right.
		m.CollectSoon()
		return
	}
	for _, running := range m.live {
		running.machine.Link().Cut()
		if gate := running.machine.gate; gate != nil {
			gate.Cut()
		}
	}
}

// bind gives an enrolled machine its runtime's, which from now on halts with the others.
func (m *Manager) bind(c *machine, started runtime.Machine) {
	c.Machine, c.agent = started, agentclient.New(started.Link())
	c.agent.HaltedSince = c.haltedForMemorySince
	m.mu.Lock()
	defer m.mu.Unlock()
	m.machines[c.id] = c
	c.changeHalts(func(h *halts) { h.noLease = m.halted })
}

// killMachinesIfExpelled does not wait for Close, which would wait for work that waits for a halted machine.
func (m *Manager) killMachinesIfExpelled() {
	select {
	case <-m.Cluster.Evicted():
	case <-m.closed:
		return
	}
	m.mu.RLock()
	all := slices.Collect(maps.Values(m.machines))
	m.mu.RUnlock()
	for _, c := range all {
		if c != nil {
			_ = c.Destroy() // Whoever holds it tries again, and reports.
		}
	}
}
