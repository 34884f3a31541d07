package sandbox

import (
	"context"
	"sync"
	"time"

	"cubby/internal/metrics"
	"cubby/internal/store"
)

// A paused sandbox's machine lingers for a moment, halted and cut off. It is
// still just what the snapshot holds, so a resume can let it go on in place of
// a restore. No record names it, and nothing depends on its being there.

// lingerer is one such machine.
type lingerer struct {
	*machine
	// resume ends the halt.
	resume func()
	expiry *time.Timer
}

func (l *lingerer) destroy() {
	l.machine.destroy()
	l.resume()
}

// lingerers holds them by the ids of their snapshots. Whoever takes one out owns it.
type lingerers struct {
	mu  sync.Mutex
	all map[string]*lingerer
}

func (l *lingerers) take(snapshot string) *lingerer {
	l.mu.Lock()
	defer l.mu.Unlock()
	taken := l.all[snapshot]
	if delete(l.all, snapshot); taken != nil {
		taken.expiry.Stop()
	}
	return taken
}

func (l *lingerers) evict(snapshot string) {
	if taken := l.take(snapshot); taken != nil {
		taken.destroy()
	}
}

// evictOne makes room, and reports whether any machine lingered.
func (l *lingerers) evictOne() bool {
	l.mu.Lock()
	for snapshot := range l.all {
		l.mu.Unlock()
		l.evict(snapshot)
		return true
	}
	l.mu.Unlock()
	return false
}

// mayLinger leaves out a machine with volumes. They can change under it, and
// it could write to them if the server died, which ends a halt under gVisor.
func (m *Manager) mayLinger(paused store.Sandbox) bool {
	snapshot := paused.Blueprint.Snapshot
	return m.PauseLinger > 0 && paused.State == store.Paused && snapshot.HasMemory() && !snapshot.Volumes && !m.Cluster.Draining()
}

// linger takes over a machine that has stayed halted since it wrote the snapshot.
func (m *Manager) linger(snapshot string, c *machine, resume func()) {
	c.Link().SetShut(true)
	c.disconnect()
	c.gate, c.staleConnections = nil, true
	m.lingerers.mu.Lock()
	defer m.lingerers.mu.Unlock()
	m.lingerers.all[snapshot] = &lingerer{c, resume, time.AfterFunc(m.PauseLinger, func() {
		m.background(func() { m.lingerers.evict(snapshot) })
	})}
}

// recall lets the machine that wrote a record's snapshot go on, or gives nil.
func (m *Manager) recall(ctx context.Context, record store.Sandbox) *machine {
	found := m.lingerers.take(record.Blueprint.Snapshot.ID)
	if found == nil {
		return nil
	}
	if !record.Blueprint.Snapshot.HasMemory() {
		found.destroy()
		return nil
	}
	recalled := metrics.Phase("recall")
	found.Link().SetShut(false)
	found.resume()
	recalled()
	if m.furnish(ctx, found.machine, record) != nil {
		found.machine.destroy()
		return nil
	}
	return found.machine
}

// evictSpare destroys one machine that no sandbox runs on, and reports whether there was any.
func (m *Manager) evictSpare() bool { return m.lingerers.evictOne() || m.pools.evictOne() }

func (m *Manager) evictSpares() {
	for m.evictSpare() {
	}
}
