// Package machine starts, saves and destroys the machines of one host, and keeps them within the host's memory.
//
// A machine is one isolated kernel with Cubby's agent in it. It runs a sandbox or a build step, or waits in a pool.
// This package writes no records: the sandbox lifecycle decides what a machine is for.
package machine

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	goruntime "runtime"
	"slices"
	"sync"
	"time"

	"cubby/internal/host/agentclient"
	"cubby/internal/host/capacity"
	"cubby/internal/host/runtime"
	"cubby/internal/model"
	"cubby/internal/storage/artifact"
	"cubby/internal/storage/image"
	"cubby/internal/storage/snapstore"
	"cubby/internal/storage/volume"
	"cubby/internal/util/keylock"
	"cubby/internal/util/workgroup"
)

type Config struct {
	Runtimes  Runtimes
	StateDir  StateDir
	Artifacts *artifact.Store
	Snapshots *snapstore.Store
	Images    *image.Store
	Capacity  *capacity.Ledger
	Volumes   *volume.Manager
	Gateway   Gateway
	Fence     Fence
	Work      *workgroup.Group

	MaxProcesses int
	// ReserveDisks reserves the whole disk of each machine that could otherwise run out of room on the host.
	ReserveDisks bool
	// Preboot keeps spare kernels for resumes and forks.
	Preboot bool
}

// StateDir holds what machines have on the host, whichever server process started them.
type StateDir interface {
	List() (ids []string, err error)
	// Remove kills a machine and removes every trace of it.
	Remove(id string) error
}

// Host owns every machine of this host.
type Host struct {
	config        Config
	starts, saves limiter
	pending       pendingStarts
	reclaimer     *reclaimer
	// extractions lets one caller at a time make the tar of a snapshot.
	extractions keylock.Locks

	// mu guards the fields below. Nothing slow happens under it.
	mu sync.RWMutex
	// machines maps ids to machines. The value is nil while the runtime is starting the machine.
	machines map[string]*Machine
	spares   map[spareKey]*spare
	// teardowns has a channel for each killed machine, which is closed once the machine is gone.
	teardowns map[string]chan struct{}
	leaseLost bool
}

// NewHost returns a host with no machines. Adopt those of an earlier server before calling WatchMemory.
func NewHost(config Config) *Host {
	cores := goruntime.GOMAXPROCS(0)
	h := &Host{
		config:    config,
		starts:    newLimiter(2*cores, 5*time.Second),
		saves:     newLimiter(4*cores, 30*time.Second),
		machines:  map[string]*Machine{},
		spares:    map[spareKey]*spare{},
		teardowns: map[string]chan struct{}{},
	}
	h.reclaimer = newReclaimer(h)
	h.AddEvictor(h.evictSpare)
	return h
}

// Adopt takes over the machine of a running sandbox from an earlier server. It fails if the machine has died.
func (h *Host) Adopt(ctx context.Context, record model.Sandbox) (*Machine, error) {
	adopted, err := h.config.Runtimes[record.Spec.Runtime].Adopt(record.MachineID)
	if err != nil {
		return nil, err
	}
	ticket := h.config.Capacity.Adopt(capacity.Need{Size: record.Spec.Size, WholeDisk: adopted.HasReservedDisk()})
	m := h.register(record.MachineID, record.MachineBinary, record.Spec, ticket)
	h.attach(m, adopted)
	// Read access reserves no room: the server that started the machine did that.
	if _, err := m.leaseVolumes(ctx, record.Settings.Volumes, volume.Read); err != nil {
		slog.Error("cannot find a running sandbox's volume again", "sandbox", record.ID, "error", err)
	}
	return m, nil
}

// register claims a machine's id and pins its artifacts before it exists, so that no collection removes them.
func (h *Host) register(id, binary string, spec model.MachineSpec, ticket capacity.Ticket) *Machine {
	unpin := h.config.Snapshots.Pin(binary, spec.Image)
	m := &Machine{
		ID: id, Binary: binary, host: h, kind: spareKey{spec.Runtime, spec.Size}, cpuFeatures: h.config.Fence.CPUFeatures(),
	}
	m.unregister = sync.OnceFunc(func() {
		for _, lease := range m.volumes {
			lease.Release()
		}
		unpin()
		ticket.Release()
		h.mu.Lock()
		defer h.mu.Unlock()
		delete(h.machines, m.ID)
	})
	h.mu.Lock()
	defer h.mu.Unlock()
	h.machines[id] = nil
	return m
}

// attach joins a registered machine to the runtime's. From now on it halts with the others.
func (h *Host) attach(m *Machine, started runtime.Machine) {
	m.Machine, m.Agent = started, agentclient.New(started.Link())
	m.Agent.HaltedSince = m.haltedForMemorySince
	h.mu.Lock()
	defer h.mu.Unlock()
	h.machines[m.ID] = m
	m.changeHalts(func(state *halts) { state.noLease = h.leaseLost })
}

// started lists the machines that the runtime has finished starting.
func (h *Host) started() []*Machine {
	h.mu.RLock()
	defer h.mu.RUnlock()
	return slices.DeleteFunc(slices.Collect(maps.Values(h.machines)), func(m *Machine) bool { return m == nil })
}

// inUse lists the machines that have been given to a sandbox or a build step.
func (h *Host) inUse() []*Machine {
	return slices.DeleteFunc(h.started(), func(m *Machine) bool { return !m.inUse.Load() })
}

// IsEmpty reports whether the host has no machine, not even one that is starting.
func (h *Host) IsEmpty() bool {
	h.mu.RLock()
	defer h.mu.RUnlock()
	return len(h.machines) == 0
}

// RemoveStrays removes the machines that this server has not registered, which a crash or a failed removal left.
func (h *Host) RemoveStrays() error {
	found, err := h.config.StateDir.List()
	for _, id := range found {
		h.mu.RLock()
		_, registered := h.machines[id]
		for _, s := range h.spares {
			registered = registered || s.id == id
		}
		h.mu.RUnlock()
		if !registered {
			err = errors.Join(err, h.config.StateDir.Remove(id))
		}
	}
	return err
}
