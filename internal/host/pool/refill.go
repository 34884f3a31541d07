package pool

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"cubby/internal/host/capacity"
	"cubby/internal/host/machine"
	"cubby/internal/host/runtime"
	"cubby/internal/util/apierr"
	"cubby/internal/util/wait"
)

const (
	// A refill waits until no request has come for quietPeriod, but no longer than maxDelay.
	quietPeriod = 100 * time.Millisecond
	maxDelay    = time.Second
	// evictionPause keeps refills from taking back the room that an eviction has just freed.
	evictionPause = time.Second
	// A refill that is not done after overdueAfter gets the normal CPU weight. On a busy host it would
	// otherwise crawl for minutes, and hold its room meanwhile.
	overdueAfter = 2 * time.Second
	// reviewInterval is how soon a fall in demand or in free memory is noticed.
	reviewInterval = 10 * time.Second
)

var (
	refillBackoff = wait.Backoff{Min: time.Second, Max: 5 * time.Minute}
	// A refusal for lack of room costs nothing, and the pool should fill soon after there is some.
	noRoomBackoff = wait.Backoff{Min: time.Second, Max: 10 * time.Second}
)

// refill is the start of one machine for a pool.
type refill struct {
	// ctx is the start's own.
	ctx context.Context
	// promote gives the start the normal CPU weight. So does cancel, since a process needs the CPU even to die.
	promote, cancel func()
	// warming is set while the template's warm snapshot is being taken. There is no machine to take over yet.
	warming atomic.Bool
	// done is closed once the start has ended. A refill that was taken over then has its machine, unless it failed.
	done    chan struct{}
	machine *machine.Machine
}

// await is for a create that has taken the refill over. It returns nil if the start fails.
func (r *refill) await(ctx context.Context) *machine.Machine {
	r.promote()
	defer context.AfterFunc(ctx, r.cancel)()
	<-r.done
	return r.machine
}

// takeRefill takes the refill that is furthest along out of the pool. It returns nil if none is starting a machine.
func (p *pool) takeRefill() *refill {
	i := slices.IndexFunc(p.refills, func(each *refill) bool { return !each.warming.Load() && each.ctx.Err() == nil })
	if i < 0 {
		return nil
	}
	taken := p.refills[i]
	p.refills = slices.Delete(p.refills, i, i+1)
	return taken
}

// NoteRequest says that a client is waiting for the CPU, so that refills hold off.
func (p *Pools) NoteRequest() { p.lastRequest.Store(time.Now().UnixNano()) }

func (p *Pools) untilQuiet() time.Duration {
	return quietPeriod - time.Since(time.Unix(0, p.lastRequest.Load()))
}

// StartRefilling keeps the pools at their targets, until the work group closes.
func (p *Pools) StartRefilling() {
	ctx := p.config.Work.Context()
	p.updateBudget()
	p.config.Work.Go(func() {
		wait.Every(ctx, reviewInterval, func() {
			p.updateBudget()
			p.dropDeletedSnapshots()
			p.changed.Notify()
		})
	})
	p.config.Work.Go(func() {
		for ctx.Err() == nil {
			if m, reason := p.takeUnwanted(); m != nil {
				discard(m, reason)
				continue
			}
			select {
			case <-time.After(p.startRefills(ctx)):
			case <-p.changed:
			case <-ctx.Done():
			}
		}
	})
}

// startRefills gives each idle core a refill, emptiest pool first. It returns how soon to try again.
func (p *Pools) startRefills(ctx context.Context) (retryIn time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for {
		neediest, retryIn := p.neediestLocked()
		if neediest == nil {
			return retryIn
		}
		if p.busyCores+p.config.Host.ClientStarts() >= max(p.config.Cores, 1) {
			return quietPeriod
		}
		p.startRefillLocked(ctx, neediest)
	}
}

// neediestLocked picks a pool that is due a refill. If there is none, dueIn is how long that will stay so.
func (p *Pools) neediestLocked() (neediest *pool, dueIn time.Duration) {
	dueIn = reviewInterval
	for _, each := range p.all {
		if len(each.ready) >= each.target || p.config.Host.Draining() {
			each.shortSince = time.Time{}
			continue
		}
		each.shortSince = cmp.Or(each.shortSince, time.Now())
		switch delay := p.delayLocked(each); {
		case each.supply() >= each.target || len(each.refills) >= p.maxRefills(each):
		case delay > 0:
			dueIn = min(dueIn, delay)
		case neediest == nil || each.supply() < neediest.supply():
			neediest = each
		}
	}
	return neediest, dueIn
}

func (p *pool) supply() int { return len(p.ready) + len(p.refills) }

// maxRefills matters for fresh boots, which outlast overdueAfter if a template's service is slow to start.
func (p *Pools) maxRefills(of *pool) int {
	if of.failures > 0 {
		return 1
	}
	return max(p.config.Cores, 1)
}

// delayLocked is how long a pool's next refill must wait.
func (p *Pools) delayLocked(of *pool) time.Duration {
	delay := max(time.Until(of.retryAt), evictionPause-time.Since(p.evictedAt))
	// While creates outrun a pool, the next one will use whatever is started now.
	if time.Since(of.missedAt) < burstGap {
		return delay
	}
	return max(delay, min(p.untilQuiet(), maxDelay-time.Since(of.shortSince)))
}

func (p *Pools) startRefillLocked(ctx context.Context, to *pool) {
	ctx, cancel := context.WithCancel(ctx)
	ctx, promote := machine.WithPromotion(ctx)
	r := &refill{ctx: ctx, promote: promote, cancel: cancel, done: make(chan struct{})}
	to.refills = append(to.refills, r)
	p.busyCores++
	freeCore := sync.OnceFunc(func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.busyCores--
		p.changed.Notify()
	})
	// An overdue refill also stops counting, so that other pools do not wait for a slow service.
	overdue := time.AfterFunc(overdueAfter, func() { promote(); freeCore() })
	p.config.Work.Continue(func() {
		m, err := p.startMachine(r, to)
		if !p.finishRefill(r, to, m, err) && m != nil {
			m.Remove()
		}
		close(r.done)
		cancel()
		overdue.Stop()
		freeCore()
		p.changed.Notify()
	})
}

func (p *Pools) startMachine(r *refill, to *pool) (m *machine.Machine, err error) {
	ctx, record := r.ctx, machine.Unowned(to.source, true)
	defer p.config.Artifacts.Pin(record.Spec)()
	if p.dropIfDeleted(to) {
		r.cancel()
		return nil, ctx.Err()
	}
	if p.config.Warmer.lacksSnapshot(to.source) {
		r.warming.Store(true)
		if err := p.config.Warmer.Warm(ctx, to.source, nil); err != nil {
			return nil, err
		}
		r.warming.Store(false)
	}
	if record.Spec.Snapshot.HasMemory() {
		m, err = p.config.Host.LaunchFrozen(ctx, record)
	} else {
		m, err = p.config.Warmer.Launch(ctx, record, machine.ForPool)
	}
	if err != nil {
		return nil, err
	}
	if p.isWorthWarmingUp(r, to) {
		err = m.WarmUp(ctx)
	}
	return removeIfFailed(m, cmp.Or(err, m.Promote()))
}

// isWorthWarmingUp is false where the warm-up's command would only delay a create, or take the CPU from a run of them.
// It is false for a snapshot too, whose machines must not differ from it.
func (p *Pools) isWorthWarmingUp(r *refill, to *pool) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	inRun := to.demand.hasCreateWithin(time.Now(), shortBurstGap) && p.untilQuiet() > 0
	return slices.Contains(to.refills, r) && !inRun && !to.isSnapshot()
}

// finishRefill gives a machine to the pool, or to the create that took the refill over. It reports whether either has it.
func (p *Pools) finishRefill(r *refill, to *pool, m *machine.Machine, err error) (kept bool) {
	var usage runtime.Usage
	if m != nil {
		usage, _ = m.Usage() // A machine that has died is found later.
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	takenOver := !slices.Contains(to.refills, r)
	to.refills = slices.DeleteFunc(to.refills, func(each *refill) bool { return each == r })
	switch {
	case r.ctx.Err() != nil:
		return false
	case err != nil:
		to.backOff(err)
		return false
	case takenOver:
		r.machine = m
	default:
		to.ready = append(to.ready, m)
	}
	to.measuredBytes, to.failures, to.lastErr = usage.Memory, 0, nil
	return true
}

func (p *pool) backOff(err error) {
	// Refills that ran side by side count as one failure.
	if p.lastErr != nil && time.Now().Before(p.retryAt) {
		return
	}
	backoff, isNews := refillBackoff, true
	if apierr.CodeOf(err) == capacity.Code {
		backoff, isNews = noRoomBackoff, apierr.CodeOf(p.lastErr) != capacity.Code
	}
	p.lastErr, p.retryAt = err, time.Now().Add(backoff.Delay(p.failures))
	p.failures++
	if isNews {
		slog.Warn("cannot refill a pool", "template", p.source.TemplateID, "retry", p.retryAt.Format(time.TimeOnly), "error", err)
	}
}
