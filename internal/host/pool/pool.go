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
	"cubby/internal/util/metrics"
	"cubby/internal/util/wait"
	"cubby/internal/util/workgroup"
)

// demandWindow is how far back a pool that follows demand looks.
const demandWindow = 5 * time.Minute

// Config is what Pools is made from.
type Config struct {
	Host      *machine.Host
	Runtimes  machine.Runtimes
	Artifacts *artifact.Store
	Images    *image.Store
	Warmer    *Warmer
	// Work runs the refills.
	Work *workgroup.Group
	// MaxDemandSize caps the pools that follow demand.
	MaxDemandSize int
}

// Pools holds a pool for each template build, runtime and size that is in demand.
type Pools struct {
	config  Config
	changed wait.Signal
	// lastRequest is when a client last asked for something, in Unix nanoseconds.
	lastRequest atomic.Int64

	// mu guards all and the pools in it. Nothing slow happens under it.
	mu  sync.Mutex
	all map[model.PoolKey]*pool
}

// pool holds machines that nobody has used. A machine that is taken never returns.
type pool struct {
	source model.Source
	unpin  func()
	ready  []*machine.Machine
	// fixedSize is what the operator chose, or nil to follow demand.
	fixedSize *int
	// claims holds the times of the latest few.
	claims       []time.Time
	hits, misses int64
	// busy is set while a slow refill runs beside the loop.
	busy     bool
	failures int
	lastErr  error
	retryAt  time.Time
}

// New returns pools that stay empty until StartRefilling.
func New(config Config) *Pools {
	p := &Pools{config: config, changed: wait.NewSignal(), all: map[model.PoolKey]*pool{}}
	config.Host.AddEvictor(p.evictOne)
	return p
}

// target is how many machines should be ready. A single create is no demand.
func (p *pool) target() int {
	if p.fixedSize != nil {
		return *p.fixedSize
	}
	p.claims = slices.DeleteFunc(p.claims, func(at time.Time) bool { return time.Since(at) > demandWindow })
	return max(len(p.claims)-1, 0)
}

func (p *pool) takeOldest() *machine.Machine {
	oldest := p.ready[0]
	p.ready = slices.Delete(p.ready, 0, 1)
	return oldest
}

func (p *Pools) poolLocked(source model.Source) *pool {
	key := source.PoolKey()
	if p.all[key] == nil {
		p.all[key] = &pool{source: source, unpin: p.config.Artifacts.Pin(source.Spec)}
	}
	return p.all[key]
}

// SetSize keeps that many machines of a template build ready, and its image from being collected.
func (p *Pools) SetSize(source model.Source, size int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.poolLocked(source).fixedSize = &size
	p.changed.Notify()
}

// Drop empties the pools of a template build that is no longer in service.
func (p *Pools) Drop(buildID string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for key, each := range p.all {
		if key.BuildID == buildID {
			each.fixedSize, each.claims = nil, nil
		}
	}
	p.changed.Notify()
}

// Take initializes a pooled machine for a new sandbox. It returns nil if no pool can serve the record.
func (p *Pools) Take(ctx context.Context, record model.Sandbox) *machine.Machine {
	// A snapshot has no pool, since its processes must not run before anyone has asked for them.
	if record.Spec.Snapshot.ID != "" || p.config.Host.CheckStart(ctx, record.Spec) != nil {
		return nil
	}
	m := p.claim(record.Source)
	if m == nil {
		return nil
	}
	// The image may have been damaged while the machine waited.
	if p.config.Images.Check(ctx, record.Spec.Image) != nil || m.Init(ctx, record) != nil {
		m.Remove()
		return nil
	}
	return m
}

func (p *Pools) claim(source model.Source) *machine.Machine {
	p.mu.Lock()
	defer p.mu.Unlock()
	defer p.changed.Notify()
	from := p.poolLocked(source)
	from.claims = append(from.claims, time.Now())
	from.claims = from.claims[max(len(from.claims)-p.config.MaxDemandSize-1, 0):]
	if len(from.ready) == 0 {
		from.misses++
		metrics.PoolClaim("miss")
		return nil
	}
	from.hits++
	metrics.PoolClaim("hit")
	return from.takeOldest()
}

// evictOne removes a machine of the fullest pool, and reports whether there was one.
func (p *Pools) evictOne() bool {
	p.mu.Lock()
	fullest := new(pool)
	for _, each := range p.all {
		if len(each.ready) > len(fullest.ready) {
			fullest = each
		}
	}
	if len(fullest.ready) == 0 {
		p.mu.Unlock()
		return false
	}
	evicted := fullest.takeOldest()
	p.mu.Unlock()
	evicted.Remove()
	return true
}

// Counts describes every pool of this host.
func (p *Pools) Counts() (all []model.PoolCount) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for key, each := range p.all {
		count := model.PoolCount{
			TemplateID: each.source.TemplateID, Alias: each.source.Alias, PoolKey: key,
			Ready: len(each.ready), Target: each.target(), Hits: each.hits, Misses: each.misses,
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
