package pool

import (
	"context"
	"sync"
	"time"

	"cubby/internal/host/machine"
	"cubby/internal/model"
	"cubby/internal/util/metrics"
	"cubby/internal/util/workgroup"
)

// Standby keeps the machine of a paused sandbox for a moment, halted and isolated. The machine still equals its
// snapshot, so a resume can let it continue in place of a restore. No record names it, and nothing depends on it.
type Standby struct {
	host *machine.Host
	work *workgroup.Group
	ttl  time.Duration

	mu sync.Mutex
	// all is keyed by snapshot id. An entry stays while it is being evicted, so that whoever needs its room can wait.
	all map[string]*standbyMachine
}

type standbyMachine struct {
	machine *machine.Machine
	// resume ends the halt.
	resume func()
	expiry *time.Timer
	// remove makes a second caller wait for the first.
	remove   func()
	evicting bool
}

// NewStandby keeps each machine for ttl. With a ttl of zero it accepts none.
func NewStandby(host *machine.Host, work *workgroup.Group, ttl time.Duration) *Standby {
	s := &Standby{host: host, work: work, ttl: ttl, all: map[string]*standbyMachine{}}
	host.AddEvictor(s.evictOne)
	return s
}

// Accepts reports whether a sandbox that has just been saved may leave its machine on standby.
// A machine with volumes may not: they can change under it, and if the server died, which ends
// a halt under gVisor, it could write to them.
func (s *Standby) Accepts(saved model.Sandbox) bool {
	snapshot := saved.Spec.Snapshot
	return s.ttl > 0 && saved.State == model.Paused && snapshot.HasMemory() && !snapshot.Volumes && !s.host.Draining()
}

// Add takes over a machine that has stayed halted since it wrote the snapshot.
func (s *Standby) Add(snapshotID string, m *machine.Machine, resume func()) {
	m.Isolate()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.all[snapshotID] = &standbyMachine{
		machine: m,
		resume:  resume,
		expiry:  time.AfterFunc(s.ttl, func() { s.work.Go(func() { s.Evict(snapshotID) }) }),
		remove:  sync.OnceFunc(func() { m.Remove(); resume() }),
	}
}

// Has reports whether the machine that wrote a snapshot is on standby.
func (s *Standby) Has(snapshotID string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.all[snapshotID] != nil
}

// Resume continues the machine that wrote a record's snapshot. It returns nil if that is gone or unfit.
func (s *Standby) Resume(ctx context.Context, record model.Sandbox) *machine.Machine {
	found := s.take(record.Spec.Snapshot.ID)
	if found == nil {
		return nil
	}
	// A save takes memory itself, so a process that the snapshot still has may have been killed for that.
	if !record.Spec.Snapshot.HasMemory() || found.machine.WasOOMKilled() {
		found.remove()
		return nil
	}
	done := metrics.Phase("standby")
	found.machine.Reopen()
	found.resume()
	done()
	resumed, _ := removeIfFailed(found.machine, found.machine.Init(ctx, record))
	return resumed
}

func (s *Standby) take(snapshotID string) *standbyMachine {
	s.mu.Lock()
	defer s.mu.Unlock()
	found := s.all[snapshotID]
	if found == nil || found.evicting {
		return nil
	}
	delete(s.all, snapshotID)
	found.expiry.Stop()
	return found
}

// Evict removes the machine that wrote a snapshot, if it is on standby.
func (s *Standby) Evict(snapshotID string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.evictLocked(snapshotID)
}

func (s *Standby) evictOne() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for snapshotID := range s.all {
		s.evictLocked(snapshotID)
		return true
	}
	return false
}

// evictLocked releases mu while the machine is removed.
func (s *Standby) evictLocked(snapshotID string) {
	found := s.all[snapshotID]
	if found == nil {
		return
	}
	found.evicting = true
	found.expiry.Stop()
	s.mu.Unlock()
	found.remove()
	s.mu.Lock()
	delete(s.all, snapshotID)
}
