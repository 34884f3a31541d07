package sandbox

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"cubby/internal/model"
	"cubby/internal/util/crashpoint"
	"cubby/internal/util/metrics"
)

// live is a sandbox for as long as it has one machine. Its record and its
// deadline change only under the sandbox's lock.
type live struct {
	machine  *machine
	current  atomic.Pointer[model.Sandbox]
	deadline *time.Timer
	// leaving makes traffic wait for the lock, since the machine is about to go.
	leaving atomic.Bool
	// left is closed once the sandbox has left the machine, which retire then disposes of.
	left     chan struct{}
	retire   func()
	metrics  history
	activity activity
}

func (l *live) record() model.Sandbox { return *l.current.Load() }

func (m *Manager) findLive(id string) *live {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.live[id]
}

func (m *Manager) allLive() []*live {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return slices.Collect(maps.Values(m.live))
}

// commitRunning records that a sandbox now runs on a machine, in place of any
// machine that it had. If that fails, the new machine is destroyed.
func (m *Manager) commitRunning(ctx context.Context, record model.Sandbox, c *machine, event model.Event) (model.Sandbox, error) {
	defer metrics.Phase("commit")()
	leavesSnapshot := record.State == model.Paused || record.State == model.Suspended
	if record.State != model.Starting && !record.Spec.Snapshot.HasMemory() {
		record.Reboots++
	}
	record.State, record.MachineID, record.MachineBinary = model.Running, c.id, c.binary
	record.Emulated = c.IsEmulated()
	if m.Cluster != nil {
		record.Node = m.Cluster.ID
	}
	record.Spec.Snapshot, record.EndAt = model.Snapshot{}, record.Settings.Trust.Bound(record.EndAt)
	crashpoint.Reach(event.Kind, "started")
	if err := m.Store.StartSandbox(ctx, record, leavesSnapshot, event); err != nil {
		c.destroy()
		m.cancelRun(record)
		return model.Sandbox{}, err
	}
	crashpoint.Reach(event.Kind, "committed")
	if c.gate == nil {
		m.connectOrReport(c, record)
	}
	m.install(record, c)
	return record, nil
}

// install sends a sandbox's traffic to a machine, and watches its deadline and its health.
func (m *Manager) install(record model.Sandbox, c *machine) {
	running := &live{machine: c, left: make(chan struct{}), retire: c.destroy}
	running.current.Store(&record)
	running.metrics.at, running.activity.since = time.Now(), time.Now()
	running.activity.mark()
	c.inUse.Store(true)
	running.metrics.cpu, _ = c.CPUTime()
	running.deadline = time.AfterFunc(time.Until(record.EndAt), func() { m.attend(running, m.expire) })
	c.OnMemoryKill(func(groups []int32) { m.hearMemoryKill(running, groups) })
	m.replaceLive(record, running)
	go func() {
		select {
		case <-c.Done():
			m.attend(running, m.mourn)
		case <-running.left:
		}
	}()
}

// replaceLive makes next, which may be nil, the sandbox's machine. The old one
// is retired last, so that a client whose stream is cut already finds it gone.
func (m *Manager) replaceLive(record model.Sandbox, next *live) {
	m.mu.Lock()
	old := m.live[record.ID]
	delete(m.live, record.ID)
	delete(m.waking, record.ID)
	delete(m.suspended, record.ID)
	if next != nil {
		m.live[record.ID] = next
	} else if record.Wakes() {
		m.waking[record.ID] = true
	}
	if record.State == model.Suspended {
		m.suspended[record.ID] = record
	}
	m.mu.Unlock()
	if old != nil {
		close(old.left)
		old.deadline.Stop()
		old.retire()
	}
}

// update commits a change to a sandbox's record that leaves its machine or snapshot as it is.
func (m *Manager) update(ctx context.Context, record model.Sandbox, running *live, events ...model.Event) error {
	if err := m.Store.UpdateSandbox(ctx, record, events...); err != nil {
		return err
	}
	if running == nil {
		m.replaceLive(record, nil)
		return nil
	}
	running.current.Store(&record)
	running.deadline.Reset(time.Until(record.EndAt))
	return nil
}

// retryInterval is how soon the manager tries again what it must do by itself.
const retryInterval = 10 * time.Second

// attend runs work under the sandbox's lock, if it still has that machine.
func (m *Manager) attend(running *live, work func(*live) error) {
	id := running.record().ID
	end, err := m.begin(m.ctx, id)
	if err != nil {
		return
	}
	defer end()
	if m.findLive(id) != running {
		return
	}
	if err := work(running); err != nil {
		slog.Error("cannot attend to a sandbox; will try again", "sandbox", id, "error", err)
		time.AfterFunc(retryInterval, func() { m.attend(running, work) })
	}
}

// mourn records that a machine has stopped by itself.
func (m *Manager) mourn(running *live) error {
	return m.end(m.ctx, running.record(), failure("lost", "The sandbox stopped: "+running.machine.Cause()))
}

// hearMemoryKill lets the commands' owners, and the sandbox's log, know why they die.
func (m *Manager) hearMemoryKill(running *live, groups []int32) {
	record := running.record()
	if running.machine.ranOutOfMemory.Store(true); m.findLive(record.ID) != running {
		return
	}
	metrics.MemoryKill()
	running.machine.killForMemory(m.ctx, groups, record.Spec.Size)
	message := fmt.Sprintf("Out of memory: killed process groups %v; the sandbox's limit is %d MB", groups, record.Spec.Size.MemoryMB)
	m.background(func() { m.report(record, "memory_kill", message) })
}

// tellOfLostWrites puts the news in the sandbox's log, once for a machine.
func (m *Manager) tellOfLostWrites(running *live) error {
	c := running.machine
	if c.toldOfLostWrites.Load() || !c.HasLostWrites() {
		return nil
	}
	err := m.Store.AddEvents(context.WithoutCancel(m.ctx), running.record(),
		failure("writes_lost", "Some writes were lost, most likely since the host's disk was full. Check its newest files, or roll it back"))
	c.toldOfLostWrites.Store(err == nil)
	return err
}

// attendToFullDisk frees the room of spare machines for one whose writes find none, and tells its owner once.
func (m *Manager) attendToFullDisk(running *live) {
	c := running.machine
	if !c.LacksDiskRoom() {
		c.toldOfFullDisk.Store(false)
		return
	}
	m.evictSpares()
	if !c.toldOfFullDisk.Load() {
		err := m.Store.AddEvents(m.ctx, running.record(), failure("host_disk_full", "The host's disk is full: writes fail or wait until there is room, and none is lost"))
		c.toldOfFullDisk.Store(err == nil)
	}
}
