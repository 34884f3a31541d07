package sandbox

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"cubby/internal/host/machine"
	"cubby/internal/model"
	"cubby/internal/util/crashpoint"
	"cubby/internal/util/metrics"
)

// retryInterval is how soon the manager repeats what it must do by itself and could not.
const retryInterval = 10 * time.Second

// instance is a sandbox for as long as it runs on one machine. Its record and deadline change only under the sandbox's lock.
type instance struct {
	manager  *Manager
	machine  *machine.Machine
	current  atomic.Pointer[model.Sandbox]
	deadline *time.Timer
	// leaving makes traffic wait for the sandbox's lock, since the machine is about to go.
	leaving atomic.Bool
	// left is closed once the sandbox has left the machine, which dispose then gets rid of.
	left    chan struct{}
	dispose func()

	metrics  *history
	activity activity
	sleep    sleepState
}

func (i *instance) record() model.Sandbox { return *i.current.Load() }

// tryLock takes the sandbox's lock, unless the sandbox is being changed or has left this machine.
func (i *instance) tryLock() (unlock func(), ok bool) {
	m, id := i.manager, i.record().ID
	if unlock, ok = m.locks.TryLock(id); ok && m.instance(id) != i {
		unlock()
		return nil, false
	}
	return unlock, ok
}

// instance returns nil if the sandbox has no machine on this host.
func (m *Manager) instance(id string) *instance {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.running[id]
}

func (m *Manager) instances() []*instance {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return slices.Collect(maps.Values(m.running))
}

// commitRunning records that a sandbox now runs on a machine, in place of any that it had.
// If that fails, the new machine is removed.
func (m *Manager) commitRunning(
	ctx context.Context, record model.Sandbox, started *machine.Machine, event model.Event,
) (model.Sandbox, error) {
	defer metrics.Phase("commit")()
	leavesSnapshot := record.State.IsSaved()
	if record.State != model.Starting && !record.Spec.Snapshot.HasMemory() {
		record.Reboots++
	}
	record.MachineID, record.MachineBinary, record.Emulated = started.ID, started.Binary, started.IsEmulated()
	record.Node, record.EndAt = m.node.ID(), record.Settings.Trust.Bound(record.EndAt)
	record = m.usedAt(record, model.Now())
	err := record.Transition(model.Running, model.Now())
	if err == nil {
		crashpoint.Reach(event.Kind, "started")
		err = m.config.DB.StartSandbox(ctx, record, leavesSnapshot, event)
	}
	if err != nil {
		started.Remove()
		m.cancelRun(record)
		return model.Sandbox{}, err
	}
	crashpoint.Reach(event.Kind, "committed")
	m.install(record, started)
	return record, nil
}

// install sends a running sandbox's traffic to a machine, and watches its deadline and its health.
func (m *Manager) install(record model.Sandbox, on *machine.Machine) {
	if !on.HasNetwork() {
		if err := on.AttachNetwork(record); err != nil {
			m.report(record, "network_failed", "The sandbox has no network until it is paused and resumed: "+err.Error())
		}
	}
	running := &instance{manager: m, machine: on, left: make(chan struct{}), dispose: on.Remove}
	running.current.Store(&record)
	running.activity.since = time.Now()
	running.activity.request.mark()
	running.metrics = m.continueHistory(record.ID, on)
	running.deadline = time.AfterFunc(time.Until(record.DueAt()), func() { m.handleEvent(running, m.handleDeadline) })
	on.SetOwner(running)
	m.setInstance(record, running)
	go func() {
		select {
		case <-on.Done():
			m.handleEvent(running, m.handleExit)
		case <-running.left:
		}
	}()
}

// setInstance makes the manager's maps agree with a record. Next is nil if the sandbox has no machine.
// An old machine is disposed of last, so that a client whose stream is cut already sees the new state.
func (m *Manager) setInstance(record model.Sandbox, next *instance) {
	m.mu.Lock()
	old := m.running[record.ID]
	delete(m.running, record.ID)
	delete(m.wakesOnTraffic, record.ID)
	delete(m.suspended, record.ID)
	if next != nil {
		m.running[record.ID] = next
	} else if record.Wakes() {
		m.wakesOnTraffic[record.ID] = true
	}
	if record.State == model.Suspended {
		m.suspended[record.ID] = record
	}
	m.setSleeperLocked(record, old)
	m.mu.Unlock()
	if old != nil {
		close(old.left)
		old.deadline.Stop()
		old.machine.ClearOwner()
		old.dispose()
	}
}

// forget drops a sandbox that has ended or has another owner, and disposes of its machine.
func (m *Manager) forget(id string) { m.setInstance(model.Sandbox{ID: id}, nil) }

// update commits a change to a record that leaves the sandbox's machine or snapshot as it is.
func (m *Manager) update(ctx context.Context, record model.Sandbox, running *instance, events ...model.Event) error {
	if err := m.config.DB.UpdateSandbox(ctx, record, events...); err != nil {
		return err
	}
	if running == nil {
		m.setInstance(record, nil)
		return nil
	}
	running.current.Store(&record)
	running.deadline.Reset(time.Until(record.DueAt()))
	return nil
}

// handleEvent runs a handler under the sandbox's lock if it still has that machine, and again later if the handler fails.
func (m *Manager) handleEvent(running *instance, handle func(*instance) error) {
	id := running.record().ID
	unlock, err := m.lock(m.ctx, id)
	if err != nil {
		return
	}
	defer unlock()
	if m.instance(id) != running {
		return
	}
	if err := handle(running); err != nil {
		slog.Error("cannot attend to a sandbox; will try again", "sandbox", id, "error", err)
		time.AfterFunc(retryInterval, func() { m.handleEvent(running, handle) })
	}
}

// handleExit records that a machine has stopped by itself.
func (m *Manager) handleExit(running *instance) error {
	return m.end(m.ctx, running.record(), errorEvent("lost", "The sandbox stopped: "+running.machine.Cause()))
}

// reportLostWrites writes to the sandbox's log, once for each machine, that the host has lost some of its writes.
func (m *Manager) reportLostWrites(running *instance) error {
	if running.machine.ReportedLostWrites.Load() || !running.machine.HasLostWrites() {
		return nil
	}
	err := m.config.DB.AddEvents(context.WithoutCancel(m.ctx), running.record(), errorEvent("writes_lost",
		"Some writes were lost, most likely since the host's disk was full. Check its newest files, or roll it back"))
	running.machine.ReportedLostWrites.Store(err == nil)
	return err
}

// handleFullDisk evicts idle machines for a sandbox whose writes find no room on the host, and tells its owner once.
func (m *Manager) handleFullDisk(running *instance) {
	if !running.machine.IsDiskFull() {
		running.machine.ReportedFullDisk.Store(false)
		return
	}
	m.config.Host.EvictIdle()
	if !running.machine.ReportedFullDisk.Load() {
		err := m.config.DB.AddEvents(m.ctx, running.record(), errorEvent("host_disk_full",
			"The host's disk is full: writes fail or wait until there is room, and none is lost"))
		running.machine.ReportedFullDisk.Store(err == nil)
	}
}
