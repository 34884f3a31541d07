package pool

import (
	"cmp"
	"slices"
	"time"

	"cubby/internal/host/machine"
	"cubby/internal/util/metrics"
)

const (
	// minMachineBytes is the least that a pooled machine counts for, also before any has been measured.
	minMachineBytes = 32 << 20
	// evictTimeout bounds the wait for a cancelled refill, which may itself be what is asking for room.
	evictTimeout = 2 * time.Second
)

func (p *pool) machineBytes() int64 {
	return max(p.measuredBytes, p.source.Spec.Snapshot.MemoryBytes, minMachineBytes)
}

// wish is what demand adds to the size that the operator chose.
func (p *pool) wish(maxSteady int) wish {
	wanted := wish{machineBytes: p.machineBytes()}
	switch p.sizing {
	case followsDemand:
		wanted.machines = p.demand.size(maxSteady)
	case atLeast:
		wanted.machines = max(p.demand.size(0)-p.chosenSize, 0)
	}
	return wanted
}

// resizeLocked sets each pool's target and limit from its demand and from the budget.
func (p *Pools) resizeLocked() {
	var growing []*pool
	var wishes []wish
	for _, each := range p.all {
		each.demand.expire(time.Now())
		each.target, each.limit = each.chosenSize, each.chosenSize
		if wanted := each.wish(p.config.MaxSteadySize); wanted.machines > 0 {
			growing, wishes = append(growing, each), append(wishes, wanted)
		}
	}
	targets, limits := divide(p.budget, wishes), divide(p.budget+p.budget/4, wishes)
	for i, each := range growing {
		each.target += targets[i]
		each.limit += max(limits[i], targets[i])
	}
}

// updateBudget has the pools stay within their share of the host's memory, and leave as much spare as they take.
func (p *Pools) updateBudget() {
	total, spare := p.config.Host.SpareMemory()
	p.mu.Lock()
	defer p.mu.Unlock()
	var held int64
	for _, each := range p.all {
		held += int64(max(len(each.ready)-each.chosenSize, 0)) * each.machineBytes()
	}
	p.budget = min(total/100*int64(p.config.MemoryPercent), (spare+held)/2)
}

// takeUnwanted resizes the pools, and takes out one machine that is dead or not wanted, if there is any.
// The others stay in their pools while it is removed, where a start that needs their room can find them.
func (p *Pools) takeUnwanted() (m *machine.Machine, reason string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.resizeLocked()
	for _, each := range p.all {
		if dead := slices.IndexFunc(each.ready, (*machine.Machine).HasStopped); dead >= 0 {
			return each.take(dead), "broken"
		}
		limit := each.limit
		if p.config.Host.Draining() {
			limit = 0
		}
		if len(each.ready) > limit {
			return each.take(0), "surplus"
		}
		if limit == 0 {
			for _, unwanted := range each.refills {
				unwanted.cancel()
			}
		}
	}
	p.all = slices.DeleteFunc(p.all, func(each *pool) bool {
		unused := each.sizing == followsDemand && len(each.demand) == 0 && len(each.refills) == 0
		if unused {
			each.unpin()
		}
		return unused
	})
	return nil, ""
}

// dropDeletedSnapshots finds those that went without a call of Drop: replaced under their name, or deleted on another node.
func (p *Pools) dropDeletedSnapshots() {
	p.mu.Lock()
	all := slices.Clone(p.all)
	p.mu.Unlock()
	for _, each := range all {
		p.dropIfDeleted(each)
	}
}

func (p *Pools) dropIfDeleted(of *pool) (deleted bool) {
	deleted = of.isSnapshot() && !p.config.Snapshots.Has(of.source.Spec.Snapshot.ID)
	if deleted {
		p.Drop(of.source.BuildID)
	}
	return deleted
}

// evictOne frees the room of a ready machine, or else of a refill, and reports whether there was either.
func (p *Pools) evictOne() bool {
	m, cancelled := p.takeVictim()
	switch {
	case m != nil:
		discard(m, "evicted")
	case cancelled != nil:
		metrics.PoolDiscard("evicted")
		select {
		case <-cancelled.done:
		case <-time.After(evictTimeout):
		}
	}
	return m != nil || cancelled != nil
}

// takeVictim takes a machine of the fullest pool, or else cancels a refill.
func (p *Pools) takeVictim() (m *machine.Machine, cancelled *refill) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.all) == 0 {
		return nil, nil
	}
	fullest := slices.MaxFunc(p.all, func(a, b *pool) int { return cmp.Compare(len(a.ready), len(b.ready)) })
	if len(fullest.ready) > 0 {
		p.evictedAt = time.Now()
		return fullest.take(0), nil
	}
	for _, each := range p.all {
		if cancelled = each.takeRefill(); cancelled != nil {
			p.evictedAt = time.Now()
			cancelled.cancel()
			break
		}
	}
	return nil, cancelled
}
