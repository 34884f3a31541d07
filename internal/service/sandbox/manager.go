package sandbox

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"cubby/internal/host/machine"
	"cubby/internal/host/pool"
	"cubby/internal/model"
	"cubby/internal/storage/artifact"
	"cubby/internal/storage/db"
	"cubby/internal/storage/image"
	"cubby/internal/storage/snapstore"
	"cubby/internal/util/keylock"
	"cubby/internal/util/wait"
	"cubby/internal/util/workgroup"
)

type Config struct {
	DB        *db.Store
	Artifacts *artifact.Store
	Snapshots *snapstore.Store
	Images    *image.Store
	Host      *machine.Host
	Runtimes  machine.Runtimes
	Pools     *pool.Pools
	Warmer    *pool.Warmer
	Standby   *pool.Standby
	// Work is shared with all of the above. Close closes it.
	Work *workgroup.Group

	DefaultLifetime, MaxLifetime time.Duration
	// SleepAfter is how long a sandbox with no process stays awake without a request. Zero is for ever.
	SleepAfter time.Duration
}

// Manager is the Service for the sandboxes of this host. That interface documents the methods that they share.
type Manager struct {
	config Config
	node   Node
	// ctx ends when Close begins.
	ctx context.Context
	// locks has a key for each sandbox.
	locks keylock.Locks

	// sleepSlots keeps sandboxes that fall asleep together from taking the CPU, or the saves that clients wait for.
	sleepSlots *semaphore.Weighted

	wakeReconciler wait.Signal
	// orphansLikely says that a sandbox which could create others has ended.
	orphansLikely atomic.Bool

	// mu guards the maps below, which are keyed by sandbox id.
	mu      sync.RWMutex
	running map[string]*instance
	// suspended holds the sandboxes that should be running, and are on disk.
	suspended map[string]model.Sandbox
	// sleepers holds those of them that are asleep.
	sleepers map[string]*sleeper
	// wakesOnTraffic holds the sandboxes without a machine that a request would resume.
	wakesOnTraffic map[string]bool
}

var _ Service = (*Manager)(nil)

// NewManager returns a manager that must not be used before Start.
func NewManager(config Config) *Manager {
	return &Manager{
		config:         config,
		ctx:            config.Work.Context(),
		wakeReconciler: wait.NewSignal(),
		running:        map[string]*instance{},
		suspended:      map[string]model.Sandbox{},
		sleepSlots:     semaphore.NewWeighted(int64(max(runtime.GOMAXPROCS(0)/2, 1))),
		sleepers:       map[string]*sleeper{},
		wakesOnTraffic: map[string]bool{},
	}
}

// Start recovers what the last server left, and starts the host's background work.
func (m *Manager) Start(ctx context.Context, node Node) error {
	m.node = node
	if err := m.recover(ctx); err != nil {
		m.config.Work.Close()
		return err
	}
	m.config.Pools.StartRefilling()
	m.config.Host.WatchMemory()
	m.config.Artifacts.StartGC(node.IsLeader)
	m.config.Work.Go(m.sampleMetrics)
	m.config.Work.Go(m.reconcile)
	return nil
}

// Close waits for changes under way, and suspends the running sandboxes.
// One that cannot be saved is left running, for the next server to adopt.
func (m *Manager) Close() {
	m.config.Work.Close()
	m.config.Host.EvictIdle()
	m.suspendAll()
}

func (m *Manager) MaxLifetime() time.Duration { return m.config.MaxLifetime }

func (m *Manager) CheckRuntime(ctx context.Context, name string) error {
	return m.config.Runtimes.Check(ctx, name)
}

func (m *Manager) Pools() []model.PoolCount { return pool.Sum(m.config.Pools.Counts()) }

// lock takes a sandbox's lock for one change, which Close waits for.
func (m *Manager) lock(ctx context.Context, id string) (unlock func(), err error) {
	leave, err := m.config.Work.Enter()
	if err != nil {
		return nil, err
	}
	m.config.Pools.NoteRequest()
	release, err := m.locks.Lock(ctx, id)
	if err != nil {
		leave()
		return nil, err
	}
	return func() {
		release()
		m.config.Pools.NoteRequest()
		leave()
	}, nil
}

// change runs work under a sandbox's lock, with its artifacts pinned. Running is nil if the sandbox
// has no machine. For a sandbox of another node, change returns an apierr.NotOwnerError.
func (m *Manager) change(
	ctx context.Context, project, id string, work func(record model.Sandbox, running *instance) error,
) error {
	unlock, err := m.lock(ctx, id)
	if err != nil {
		return err
	}
	defer unlock()
	record, err := m.getOwned(ctx, project, id)
	if err != nil {
		return err
	}
	defer m.config.Artifacts.Pin(record.Spec)()
	return work(record, m.instance(id))
}

// changeRunning is change for work that needs the sandbox's machine.
func (m *Manager) changeRunning(ctx context.Context, project, id string, work func(*instance) error) error {
	return m.changeWhenThereIsRoom(ctx, project, id, func(record model.Sandbox, _ *instance) error {
		running, err := m.requireRunning(ctx, record)
		if err != nil {
			return err
		}
		running.activity.request.mark()
		return work(running)
	})
}
