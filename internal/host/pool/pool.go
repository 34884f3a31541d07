// Package pool makes machines cheap to get. Pools hold never-used machines of a template, warm snapshots
// let the others skip their boot, and Standby holds the machines of sandboxes that have just been paused.
package pool

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"cubby/internal/host/machine"
	"cubby/internal/model"
	"cubby/internal/storage/artifact"
	"cubby/internal/storage/image"
	"cubby/internal/storage/snapstore"
	"cubby/internal/util/metrics"
	"cubby/internal/util/wait"
	"cubby/internal/util/workgroup"
)

// Limits bounds the pools of one host.
type Limits struct {
	// Cores is how many starts the host can run side by side.
	Cores int
	// MemoryPercent is the share of the host's memory for the machines that demand adds to pools.
	MemoryPercent int
	// MaxSteadySize caps what creates that come in no bursts add to a pool.
	MaxSteadySize int
}

type Config struct {
	Limits
	Host      *machine.Host
	Artifacts *artifact.Store
	Images    *image.Store
	Snapshots *snapstore.Store
	Warmer    *Warmer
	// Work runs the refills.
	Work *workgroup.Group
}

// Pools holds a pool for each template build or snapshot, runtime and size that is in demand.
type Pools struct {
	config  Config
	changed wait.Signal
	// lastRequest is when a client last asked for something, in Unix nanoseconds.
	lastRequest atomic.Int64

	// mu guards the fields below, and the pools. Nothing slow happens under it.
	mu sync.Mutex
	// all is oldest first, so that ties between pools are always broken in the same way.
	all []*pool
	// budget is how many bytes demand may add to the pools.
	budget int64
	// busyCores counts the refills that are under way and not overdue.
	busyCores int
	evictedAt time.Time
}

// sizing says what the operator has chosen for a pool.
type sizing int

const (
	followsDemand sizing = iota
	atLeast
	exactly
)

// pool holds machines that nobody has used. A machine that is taken never returns.
type pool struct {
	source model.Source
	unpin  func()
	ready  []*machine.Machine
	// refills are under way, oldest first, and no create has taken them over.
	refills []*refill

	sizing     sizing
	chosenSize int
	demand     demand
	// measuredBytes is the memory that the latest machine took.
	measuredBytes int64
	// The pool is filled to target, and emptied to limit. The gap keeps a small change in free memory from doing either.
	target, limit int

	hits, misses int64
	missedAt     time.Time
	// shortSince is when the pool fell below its target, or zero.
	shortSince time.Time
	failures   int
	lastErr    error
	retryAt    time.Time
}

// New returns pools that stay empty until StartRefilling.
func New(config Config) *Pools {
	p := &Pools{config: config, changed: wait.NewSignal()}
	config.Host.AddEvictor(p.evictOne)
	return p
}

func (p *pool) isSnapshot() bool { return p.source.Spec.Snapshot.ID != "" }

func (p *pool) take(index int) *machine.Machine {
	taken := p.ready[index]
	p.ready = slices.Delete(p.ready, index, index+1)
	return taken
}

func (p *Pools) poolLocked(source model.Source) *pool {
	key := source.PoolKey()
	if i := slices.IndexFunc(p.all, func(each *pool) bool { return each.source.PoolKey() == key }); i >= 0 {
		return p.all[i]
	}
	// A snapshot is not pinned, or one that is deleted or replaced would keep its disk space.
	added := &pool{source: source, unpin: p.config.Artifacts.Pin(model.MachineSpec{Image: source.Spec.Image})}
	p.all = append(p.all, added)
	return added
}

// SetSize keeps exactly that many machines of a template build ready, and its image from being collected.
func (p *Pools) SetSize(source model.Source, size int) { p.choose(source, exactly, size) }

// SetMinimum is SetSize for a pool that bursts of creates may enlarge.
func (p *Pools) SetMinimum(source model.Source, size int) { p.choose(source, atLeast, size) }

func (p *Pools) choose(source model.Source, how sizing, size int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	chosen := p.poolLocked(source)
	chosen.sizing, chosen.chosenSize = how, size
	p.changed.Notify()
}

// Drop empties the pools of a template build or a snapshot that is no longer in service.
func (p *Pools) Drop(buildID string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, each := range p.all {
		if each.source.BuildID == buildID {
			each.sizing, each.chosenSize, each.demand = followsDemand, 0, nil
		}
	}
	p.changed.Notify()
}

// Take initializes a pooled machine for a new sandbox. If none is ready, it takes over a refill
// that is under way. It returns nil if no pool can serve the record.
func (p *Pools) Take(ctx context.Context, record model.Sandbox) *machine.Machine {
	if !p.mayPool(record) || p.config.Host.CheckStart(ctx, record.Spec) != nil {
		return nil
	}
	m, takenOver := p.claim(record.Source)
	if takenOver != nil {
		m = takenOver.await(ctx)
	}
	if m == nil {
		return nil
	}
	if p.handOver(ctx, m, record) != nil {
		discard(m, "broken")
		return nil
	}
	return m
}

// handOver first checks what the machine has yet to read, which may have been damaged while it waited.
func (p *Pools) handOver(ctx context.Context, m *machine.Machine, record model.Sandbox) error {
	if err := p.config.Images.Check(ctx, record.Spec.Image); err != nil {
		return err
	}
	if snapshot := record.Spec.Snapshot; snapshot.HasMemory() {
		if err := p.config.Artifacts.CheckMemory(ctx, snapshot.ID); err != nil {
			return err
		}
		m.Thaw()
	}
	return m.Init(ctx, record)
}

func (p *Pools) mayPool(record model.Sandbox) bool {
	snapshot := record.Spec.Snapshot
	switch {
	case snapshot.ID == "":
		return true
	case p.config.MemoryPercent == 0:
		return false
	case snapshot.HasMemory():
		// Restored processes must find their volumes from the first moment.
		return !snapshot.Volumes && len(record.Settings.Volumes) == 0
	}
	// A service that starts from saved files may need its owner's network.
	return !record.Spec.HasService()
}

// claim counts a create, and returns a ready machine, or else a refill that is now the caller's, or neither.
func (p *Pools) claim(source model.Source) (*machine.Machine, *refill) {
	p.mu.Lock()
	defer p.mu.Unlock()
	defer p.changed.Notify()
	from := p.poolLocked(source)
	from.demand.add(time.Now(), len(from.ready) >= max(from.target, 1))
	if len(from.ready) > 0 {
		from.hits++
		metrics.PoolClaim("hit")
		return from.take(0), nil
	}
	from.misses++
	from.missedAt = time.Now()
	// A refill that follows a failed one is likely to fail too, and would only delay the error.
	if from.failures == 0 {
		if takenOver := from.takeRefill(); takenOver != nil {
			metrics.PoolClaim("takeover")
			return nil, takenOver
		}
	}
	metrics.PoolClaim("miss")
	return nil, nil
}

func discard(m *machine.Machine, reason string) {
	metrics.PoolDiscard(reason)
	m.Remove()
}

// Counts describes every pool of this host.
func (p *Pools) Counts() (all []model.PoolCount) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.resizeLocked()
	for _, each := range p.all {
		count := model.PoolCount{
			TemplateID: each.source.TemplateID, Alias: each.source.Alias, PoolKey: each.source.PoolKey(),
			Ready: len(each.ready), Target: each.target, Hits: each.hits, Misses: each.misses,
		}
		if each.lastErr != nil {
			count.Error, count.RetryAt = each.lastErr.Error(), each.retryAt
		}
		all = append(all, count)
	}
	return all
}

// Sum adds up the counts of equal pools, which are on different nodes, and sorts them for display.
func Sum(counts []model.PoolCount) []model.PoolCount {
	sums := map[model.PoolKey]model.PoolCount{}
	for _, each := range counts {
		sum := sums[each.PoolKey]
		each.Ready += sum.Ready
		each.Target += sum.Target
		each.Hits += sum.Hits
		each.Misses += sum.Misses
		if each.Error == "" {
			each.Error, each.RetryAt = sum.Error, sum.RetryAt
		}
		sums[each.PoolKey] = each
	}
	return slices.SortedFunc(maps.Values(sums), func(a, b model.PoolCount) int {
		return cmp.Or(
			cmp.Compare(a.TemplateID, b.TemplateID), cmp.Compare(b.Target, a.Target),
			cmp.Compare(b.Hits+b.Misses, a.Hits+a.Misses))
	})
}
