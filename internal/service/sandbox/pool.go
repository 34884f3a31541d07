package sandbox

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"time"

	"cubby/internal/model"
	"cubby/internal/util/metrics"
)

// demandWindow is how far back a pool that follows demand looks.
const demandWindow = 5 * time.Minute

// poolKey tells apart machines that cannot stand in for each other.
type poolKey struct {
	buildID, runtime string
	size             model.Size
}

func keyOf(source model.Source) poolKey {
	return poolKey{source.BuildID, source.Spec.Runtime, source.Spec.Size}
}

// pool holds machines that nobody has used. One that is claimed never returns.
type pool struct {
	source model.Source
	unpin  func()
	ready  []*machine
	// fixed is the size that the operator chose, or nil to follow demand.
	fixed *int
	// claims holds the times of the latest few.
	claims       []time.Time
	hits, misses int64

	// busy is set while work is done for it beside the refills.
	busy     bool
	failures int
	lastErr  error
	retryAt  time.Time
}

// pools is guarded by mu, under which nothing slow happens.
type pools struct {
	manager *Manager
	changed chan struct{}

	mu  sync.Mutex
	all map[poolKey]*pool
}

func newPools(m *Manager) *pools {
	return &pools{manager: m, changed: make(chan struct{}, 1), all: map[poolKey]*pool{}}
}

// target is how many machines should be ready. A single create is no demand.
func (p *pool) target() int {
	if p.fixed != nil {
		return *p.fixed
	}
	p.claims = slices.DeleteFunc(p.claims, func(at time.Time) bool { return time.Since(at) > demandWindow })
	return max(len(p.claims)-1, 0)
}

// poolOf needs mu held.
func (p *pools) poolOf(source model.Source) *pool {
	key := keyOf(source)
	if p.all[key] == nil {
		p.all[key] = &pool{source: source, unpin: p.manager.pin(source.Spec)}
	}
	return p.all[key]
}

func (p *pools) wake() {
	select {
	case p.changed <- struct{}{}:
	default:
	}
}

// KeepPool keeps that many machines of a build ready, and its image from being collected.
func (m *Manager) KeepPool(source model.Source, size int) {
	m.pools.mu.Lock()
	defer m.pools.mu.Unlock()
	m.pools.poolOf(source).fixed = &size
	m.pools.wake()
}

// DropPools empties the pools of a build that is no longer in service.
func (m *Manager) DropPools(buildID string) {
	m.pools.mu.Lock()
	defer m.pools.mu.Unlock()
	for key, each := range m.pools.all {
		if key.buildID == buildID {
			each.fixed, each.claims = nil, nil
		}
	}
	m.pools.wake()
}

// claim takes a ready machine, or gives nil.
func (p *pools) claim(source model.Source) *machine {
	if source.Spec.Snapshot.ID != "" {
		// A snapshot's processes must not run on before anyone has asked for them.
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	defer p.wake()
	from := p.poolOf(source)
	from.claims = append(from.claims, time.Now())
	from.claims = from.claims[max(len(from.claims)-p.manager.DemandPoolSize-1, 0):]
	if len(from.ready) == 0 {
		from.misses++
		metrics.PoolClaim("miss")
		return nil
	}
	from.hits++
	metrics.PoolClaim("hit")
	return from.take()
}

func (p *pool) take() *machine {
	oldest := p.ready[0]
	p.ready = slices.Delete(p.ready, 0, 1)
	return oldest
}

// evictOne destroys a machine of the fullest pool to make room, and reports whether there was one.
func (p *pools) evictOne() bool {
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
	evicted := fullest.take()
	p.mu.Unlock()
	evicted.destroy()
	return true
}

// Pools describes every pool of this host.
func (m *Manager) Pools() (all []model.PoolCount) {
	m.pools.mu.Lock()
	defer m.pools.mu.Unlock()
	for key, each := range m.pools.all {
		count := model.PoolCount{
			TemplateID: each.source.TemplateID, Alias: each.source.Alias, BuildID: key.buildID, Runtime: key.runtime, Size: key.size,
			Ready: len(each.ready), Target: each.target(), Hits: each.hits, Misses: each.misses,
		}
		if each.lastErr != nil {
			count.Error, count.RetryAt = each.lastErr.Error(), each.retryAt
		}
		all = append(all, count)
	}
	return all
}

// AllPools is Pools for the whole cluster, with those of a kind added up.
func (m *Manager) AllPools() []model.PoolCount {
	counts := m.Pools()
	if m.Cluster != nil {
		for _, other := range m.Cluster.Others() {
			counts = append(counts, other.Pools...)
		}
	}
	sums := map[poolKey]model.PoolCount{}
	for _, each := range counts {
		key := poolKey{each.BuildID, each.Runtime, each.Size}
		sum := sums[key]
		each.Ready, each.Target, each.Hits, each.Misses = each.Ready+sum.Ready, each.Target+sum.Target, each.Hits+sum.Hits, each.Misses+sum.Misses
		if each.Error == "" {
			each.Error, each.RetryAt = sum.Error, sum.RetryAt
		}
		sums[key] = each
	}
	return slices.SortedFunc(maps.Values(sums), func(a, b model.PoolCount) int {
		return cmp.Or(cmp.Compare(a.TemplateID, b.TemplateID), cmp.Compare(b.Target, a.Target), cmp.Compare(b.Hits+b.Misses, a.Hits+a.Misses))
	})
}
