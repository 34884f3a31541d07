// Package sandbox runs the lives of sandboxes.
//
// The store says what should exist; a machine or snapshot that no record names
// is rubbish, and is removed. Every change therefore makes the new thing,
// commits one record, and then drops the old thing, so that a crash at any
// point leaves either the old state or the new.
package sandbox

import (
	"cmp"
	"context"
	"log/slog"
	goruntime "runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"cubby/internal/cluster"
	"cubby/internal/depot"
	"cubby/internal/egress"
	"cubby/internal/fault"
	"cubby/internal/image"
	"cubby/internal/runtime"
	"cubby/internal/runtime/berth"
	"cubby/internal/sandbox/capacity"
	"cubby/internal/sandbox/vault"
	"cubby/internal/store"
	"cubby/internal/volume"
)

// Config is what a Manager is made from.
type Config struct {
	Store    *store.Store
	Images   *image.Store
	Vault    *vault.Vault
	Capacity *capacity.Ledger
	Volumes  *volume.Manager
	Gateway  *egress.Gateway
	Yard     *berth.Yard
	// Runtimes are keyed by name.
	Runtimes map[string]runtime.Runtime

	DefaultLifetime, MaxLifetime time.Duration
	MaxProcesses                 int
	// DemandPoolSize caps the pools that follow demand.
	DemandPoolSize int
	// PauseLinger is how long a paused sandbox's machine is kept.
	PauseLinger time.Duration
	// ReserveDisks takes room for the whole disk of each machine that could otherwise lose writes.
	ReserveDisks bool

	// Cluster and Depot are nil for a server on its own.
	Cluster *cluster.Node
	Depot   *depot.Depot
	// CacheBytes bounds what a node keeps of the bucket's files without using it.
	CacheBytes int64
}

// Manager owns every machine of this host.
type Manager struct {
	Config

	// ctx ends when Close starts. Work in the background holds it.
	ctx     context.Context
	cancel  context.CancelFunc
	workers sync.WaitGroup
	closed  chan struct{}

	// locks puts the changes to one sandbox, or to one snapshot, in order. A
	// sandbox's lock is taken before a snapshot's.
	locks         locks
	starts, saves turns
	pending       pendingStarts
	// roomLock is held, first come first served, to admit a start.
	// It may be taken under a sandbox's lock, so its holder never waits for one.
	roomLock *semaphore.Weighted
	// lastBusy is when a client last asked for something, in Unix nanoseconds.
	lastBusy           atomic.Int64
	pools              *pools
	lingerers          lingerers
	warmSnapshotsTaken atomic.Int64
	// memory is never nil.
	memory atomic.Pointer[hostMemory]
	// collectSoon wakes the janitor.
	collectSoon chan struct{}
	// orphansLikely says that a sandbox which could make others has ended.
	orphansLikely atomic.Bool
	// placing guards arriving: the creates, by id, that this node has chosen itself for and not finished.
	placing  sync.Mutex
	arriving map[string]birth

	// mu guards the maps and the start of work. Nothing slow happens under it.
	mu sync.RWMutex
	// live holds the running sandboxes, by id.
	live map[string]*live
	// waking holds the ids of the sandboxes that traffic would bring back.
	waking map[string]bool
	// suspended holds the records of those that should be running, and are on the disk.
	suspended map[string]store.Sandbox
	// machines holds all that have an owner, by id. One that is being started is nil.
	machines map[string]*machine
	// halted is true while a node has no lease.
	halted bool
}

// Start takes over what the last server left, and begins to look after it.
func Start(ctx context.Context, config Config) (*Manager, error) {
	cores := int64(goruntime.GOMAXPROCS(0))
	m := &Manager{
		Config:      config,
		starts:      turns{semaphore.NewWeighted(2 * cores), 5 * time.Second},
		saves:       turns{semaphore.NewWeighted(4 * cores), 30 * time.Second},
		roomLock:    semaphore.NewWeighted(1),
		lingerers:   lingerers{all: map[string]*lingerer{}},
		collectSoon: make(chan struct{}, 1),
		live:        map[string]*live{},
		closed:      make(chan struct{}),
		arriving:    map[string]birth{},
		waking:      map[string]bool{},
		suspended:   map[string]store.Sandbox{},
		machines:    map[string]*machine{},
	}
	m.ctx, m.cancel = context.WithCancel(context.WithoutCancel(ctx))
	m.pools = newPools(m)
	m.memory.Store(new(hostMemory))
	m.measureMemory()
	if err := m.recover(ctx); err != nil {
		m.cancel()
		m.workers.Wait()
		return nil, err
	}
	m.background(m.pools.refill)
	m.background(m.watchMemory)
	m.background(m.sampleMetrics)
	m.background(m.tidy)
	if m.Cluster != nil {
		m.takeOrders()
		m.Cluster.WatchLease(func(held bool) { m.setHalted(!held) })
		go m.killMachinesIfExpelled()
		m.background(m.tendSuspended)
		// So that the first pause need not wait for it.
		m.background(func() { _ = m.Keep(m.ctx, store.Blueprint{Snapshot: store.Snapshot{Binary: m.Vault.Binary}}) })
	}
	return m, nil
}

// Close waits for changes under way, and suspends the running sandboxes to
// disk. One that cannot be saved is left running for the next server.
func (m *Manager) Close() {
	m.mu.Lock()
	m.cancel()
	m.mu.Unlock()
	defer close(m.closed)
	m.workers.Wait()
	m.evictSpares()
	m.suspendAll()
}

// admitWork counts work that Close must wait for, unless Close has begun.
func (m *Manager) admitWork() bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if m.ctx.Err() != nil {
		return false
	}
	m.workers.Add(1)
	return true
}

func (m *Manager) background(work func()) {
	if m.admitWork() {
		go func() {
			defer m.workers.Done()
			work()
		}()
	}
}

var errStopping = fault.New(fault.Unavailable, "the server is stopping; try again once it is back").WithCode(cluster.Code)

// begin takes a sandbox's lock for one change. The caller must call end.
func (m *Manager) begin(ctx context.Context, id string) (end func(), err error) {
	if !m.admitWork() {
		return nil, errStopping
	}
	m.markBusy()
	unlock, err := m.locks.lock(ctx, id)
	if err != nil {
		m.workers.Done()
		return nil, err
	}
	return func() {
		unlock()
		m.markBusy()
		m.workers.Done()
	}, nil
}

// change runs work on a project's sandbox under its lock. Running is nil if it
// has no machine. For a sandbox of another node it gives a cluster.Elsewhere.
func (m *Manager) change(ctx context.Context, project, id string, work func(record store.Sandbox, running *live) error) error {
	end, err := m.begin(ctx, id)
	if err != nil {
		return err
	}
	defer end()
	record, err := m.Get(ctx, project, id)
	if err == nil {
		record, err = m.own(ctx, record)
	} else if fault.Is(err, fault.NotFound) {
		err = cmp.Or(m.findStarting(ctx, project, id), err)
	}
	if err != nil {
		return err
	}
	defer m.pin(record.Blueprint)()
	return work(record, m.findLive(id))
}

func (m *Manager) markBusy() { m.lastBusy.Store(time.Now().UnixNano()) }

// now is as exact as the store is, so that a record reads back equal.
func now() time.Time { return time.Now().UTC().Truncate(time.Microsecond) }

func info(kind, message string) store.Event {
	return store.Event{At: now(), Level: "info", Kind: kind, Message: message}
}

func failure(kind, message string) store.Event {
	return store.Event{At: now(), Level: "error", Kind: kind, Message: message}
}

// report tells both the sandbox's owner and the operator of a failure.
func (m *Manager) report(record store.Sandbox, kind, message string) {
	slog.Warn(message, "sandbox", record.ID)
	if err := m.Store.AddEvents(m.ctx, record, failure(kind, message)); err != nil {
		slog.Error("cannot write to a sandbox's log", "sandbox", record.ID, "error", err)
	}
}
