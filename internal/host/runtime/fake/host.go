// Package fake is a runtime for tests. Its machines exist only in memory, and run scripted commands behind the
// agent's real protocols. It opens no socket, so it works inside a testing/synctest bubble.
package fake

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"cubby/internal/host/machine"
	"cubby/internal/host/runtime"
	"cubby/internal/model"
)

// Latency is how long a start or a save takes. On a clock that stood still, two runs of one sandbox
// would have the same key in the database. To wait for either, sleep: synctest.Wait is not enough.
const Latency = time.Millisecond

// Host holds the machines of all runtimes. As a real host does, it outlives the server.
// It implements machine.StateDir and machine.Gateway.
type Host struct {
	// mu guards everything in this package but connections. No hook or script is called under it.
	mu sync.Mutex
	// changed is closed, and replaced, at each change that a goroutine may be waiting for.
	changed  chan struct{}
	machines map[string]*Machine
	handles  []*handle
	// endServers ends the contexts of the runtimes that were given out since the last Disconnect.
	endServers []context.CancelFunc
	// memories holds saved machines, by the content of their snapshot's memoryFile.
	memories map[string]state
	hooks    []*hook
	calls    map[Op]int
	scripts  []script
	ran      []Process
	// saturated starves the starts that yield the CPU.
	saturated bool
}

// NewHost returns a host with no machines. Close it at the end of the test.
func NewHost() *Host {
	return &Host{changed: make(chan struct{}), machines: map[string]*Machine{}, memories: map[string]state{}, calls: map[Op]int{}}
}

// Runtimes returns the runtimes for one server process. Each has the capabilities of the real one.
func (h *Host) Runtimes() machine.Runtimes {
	server, end := context.WithCancel(context.Background())
	h.update(func() { h.endServers = append(h.endServers, end) })
	return machine.Runtimes{
		model.GVisor:    driver{h, server, runtime.Capabilities{MemorySnapshots: true}},
		model.Container: driver{h, server, runtime.Capabilities{LateWrites: true}},
		model.MicroVM:   driver{h, server, runtime.Capabilities{MemorySnapshots: true, SharesNeedBoot: true, LateWrites: true}},
	}
}

// Machine returns the machine with that id, or nil if it has been removed.
func (h *Host) Machine(id string) *Machine {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.machines[id]
}

// Machines lists the machines that have not been removed, dead ones too.
func (h *Host) Machines() []*Machine {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Collect(maps.Values(h.machines))
}

// MemoryUse is how many bytes the live machines hold together.
func (h *Host) MemoryUse() (bytes int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, m := range h.machines {
		if m.cause == "" {
			bytes += m.memoryUse
		}
	}
	return bytes
}

// SetSaturated says whether other work takes all of the CPU. A background start then stands still until promoted.
func (h *Host) SetSaturated(saturated bool) { h.update(func() { h.saturated = saturated }) }

func (h *Host) awaitCPU(ctx, promoted context.Context) error {
	promoted = cmp.Or(promoted, ctx)
	defer context.AfterFunc(promoted, func() { h.update(func() {}) })()
	return h.await(ctx, func() bool { return !h.saturated || promoted.Err() != nil })
}

// List implements machine.StateDir.
func (h *Host) List() ([]string, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Sorted(maps.Keys(h.machines)), nil
}

// Remove implements machine.StateDir.
func (h *Host) Remove(id string) error {
	if m := h.Machine(id); m != nil {
		m.Kill("it was removed")
		h.update(func() { delete(h.machines, id) })
	}
	return nil
}

// Disconnect is the end of the server's process: its runtimes and handles stop working, and the machines run on.
func (h *Host) Disconnect() {
	var handles []*handle
	h.update(func() {
		for _, end := range h.endServers {
			end()
		}
		handles, h.handles, h.endServers = h.handles, nil, nil
	})
	for _, each := range handles {
		each.Abandon()
	}
}

// Close removes every machine, and so ends all of the package's goroutines.
func (h *Host) Close() {
	for _, m := range h.Machines() {
		_ = h.Remove(m.ID)
	}
}

// update makes a change under mu, and wakes the goroutines that await one.
func (h *Host) update(change func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	change()
	close(h.changed)
	h.changed = make(chan struct{})
}

// await calls isMet under mu, after each change, until it returns true.
func (h *Host) await(ctx context.Context, isMet func() bool) error {
	for ctx.Err() == nil {
		h.mu.Lock()
		met, changed := isMet(), h.changed
		h.mu.Unlock()
		if met {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
	return context.Cause(ctx)
}

// driver implements runtime.Runtime.
type driver struct {
	host *Host
	// server ends with the server's process.
	server       context.Context
	capabilities runtime.Capabilities
}

func (d driver) Capabilities() runtime.Capabilities { return d.capabilities }
func (d driver) Check(context.Context) error        { return nil }
func (d driver) Prepare(context.Context) error      { return nil }

func (d driver) Start(ctx context.Context, options runtime.Options) (runtime.Machine, error) {
	op, from := Boot, state{memoryUse: IdleMemory}
	if options.Memory != "" {
		op = Restore
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(d.server, cancel)()
	if options.Background {
		if err := d.host.awaitCPU(ctx, options.Promoted); err != nil {
			return nil, err
		}
	}
	time.Sleep(Latency)
	err := errors.Join(d.host.runHooks(ctx, op, nil), d.server.Err())
	if err == nil && op == Restore {
		from, err = d.host.readMemory(options)
	}
	if err != nil {
		return nil, err
	}
	if options.ReserveDisk {
		options.OnReserved()
	}
	return d.host.start(options, from).newHandle(), nil
}

func (d driver) Adopt(id string) (runtime.Machine, error) {
	m := d.host.Machine(id)
	if m == nil || m.ctx.Err() != nil {
		return nil, errors.New("the machine has died")
	}
	return m.newHandle(), nil
}

func (h *Host) readMemory(options runtime.Options) (state, error) {
	if err := options.AwaitChecked(); err != nil {
		return state{}, err
	}
	key, err := os.ReadFile(filepath.Join(options.Memory, memoryFile))
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.memories[string(key)], err
}
