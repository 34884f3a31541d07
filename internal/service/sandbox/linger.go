package sandbox

import (
	"context"
	"sync"
	"time"

	"cubby/internal/model"
	"cubby/internal/util/metrics"
)

// A paused sandbox's machine lingers for a moment, halted and cut off. It is
// still just what the snapshot holds, so a resume can let it go on in place of
// a restore. No record names it, and nothing depends on its being there.

// lingerer is one such machine.
type lingerer struct {
	machine *machine
	// resume ends the halt.
	resume func()
	expiry *time.Timer
	// destroy makes a second caller wait for the first.
	destroy func()
	doomed  bool
}

// lingerers holds them by the ids of their snapshots. A doomed one stays until
// it is gone, so that whoever needs its room can wait for that.
type lingerers struct {
	mu  sync.Mutex
	all map[string]*lingerer
}

func (l *lingerers) has(snapshot string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.all[snapshot] != nil
}

// take gives one to the caller, or nil.
func (l *lingerers) take(snapshot string) *lingerer {
	l.mu.Lock()
	defer l.mu.Unlock()
	taken := l.all[snapshot]
	if taken == nil || taken.doomed {
		return nil
	}
	delete(l.all, snapshot)
	taken.expiry.Stop()
	return taken
}

func (l *lingerers) evict(snapshot string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.doom(snapshot)
}

// evictOne makes room, and reports whether any machine lingered.
func (l *lingerers) evictOne() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for snapshot := range l.all {
		l.doom(snapshot)
		return true
	}
	return false
}

// doom needs mu, and lets go of it while the machine is destroyed.
func (l *lingerers) doom(snapshot string) {
	found := l.all[snapshot]
	if found == nil {
		return
	}
	found.doomed = true
	found.expiry.Stop()
	l.mu.Unlock()
	found.destroy()
	l.mu.Lock()
	delete(l.all, snapshot)
}

// mayLinger leaves out a machine with volumes. They can change under it, and
// it could write to them if the server died, which ends a halt under gVisor.
func (m *Manager) mayLinger(paused model.Sandbox) bool {
	snapshot := paused.Spec.Snapshot
	return m.StandbyTime > 0 && paused.State == model.Paused && snapshot.HasMemory() && !snapshot.Volumes && !m.Cluster.Draining()
}

// linger takes over a machine that has stayed halted since it wrote the snapshot.
func (m *Manager) linger(snapshot string, c *machine, resume func()) {
	c.Link().SetShut(true)
	c.disconnect()
	c.gate, c.staleConnections = nil, true
	m.lingerers.mu.Lock()
	defer m.lingerers.mu.Unlock()
	m.lingerers.all[snapshot] = &lingerer{
		machine: c, resume: resume,
		expiry:  time.AfterFunc(m.StandbyTime, func() { m.background(func() { m.lingerers.evict(snapshot) }) }),
		destroy: sync.OnceFunc(func() { c.destroy(); resume() }),
	}
}

// recall lets the machine that wrote a record's snapshot go on, or gives nil.
func (m *Manager) recall(ctx context.Context, record model.Sandbox) *machine {
	found := m.lingerers.take(record.Spec.Snapshot.ID)
	if found == nil {
		return nil
	}
	// A save takes memory itself, so the guard may have killed what the snapshot still has.
	if !record.Spec.Snapshot.HasMemory() || found.machine.ranOutOfMemory.Load() {
		found.destroy()
		return nil
	}
	recalled := metrics.Phase("recall")
	found.machine.Link().SetShut(false)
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

func (m *Manager) evictSpares() (found bool) {
	for m.evictSpare() {
		found = true
	}
	return found
}
