package pool

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"cubby/internal/host/capacity"
	"cubby/internal/host/machine"
	"cubby/internal/util/apierr"
	"cubby/internal/util/wait"
)

const (
	// A refill waits until no request has come for quietPeriod, but no longer than maxDelay.
	quietPeriod = 100 * time.Millisecond
	maxDelay    = time.Second
	// reviewInterval is how soon a fall in demand is noticed.
	reviewInterval = 30 * time.Second
)

var (
	refillBackoff = wait.Backoff{Min: time.Second, Max: 5 * time.Minute}
	// A refusal for lack of room costs nothing, and the pool should fill soon after there is some.
	noRoomBackoff = wait.Backoff{Min: time.Second, Max: 10 * time.Second}
)

// NoteRequest says that a client is waiting for the CPU, so that refills hold off.
func (p *Pools) NoteRequest() { p.lastRequest.Store(time.Now().UnixNano()) }

// StartRefilling brings the pools to their targets, one restore at a time, until the work group closes.
func (p *Pools) StartRefilling() {
	ctx := p.config.Work.Context()
	p.config.Work.Go(func() {
		for ctx.Err() == nil {
			neediest, surplus, idle := p.review()
			for _, m := range surplus {
				m.Remove()
			}
			if neediest != nil {
				p.awaitQuiet(ctx)
				p.refill(ctx, neediest)
				continue
			}
			select {
			case <-time.After(idle):
			case <-p.changed:
			case <-ctx.Done():
			}
		}
	})
}

// review takes out the machines that are dead or not wanted, and picks the pool to refill.
// If there is none, idle is how long that will stay so unless something changes.
func (p *Pools) review() (neediest *pool, surplus []*machine.Machine, idle time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	idle = reviewInterval
	for key, each := range p.all {
		each.ready = slices.DeleteFunc(each.ready, func(m *machine.Machine) bool {
			dead := m.HasStopped()
			if dead {
				surplus = append(surplus, m)
			}
			return dead
		})
		target := each.target()
		if p.config.Host.Draining() {
			target = 0
		}
		for len(each.ready) > target {
			surplus = append(surplus, each.takeOldest())
		}
		switch backoff := time.Until(each.retryAt); {
		case each.busy:
		case each.fixedSize == nil && len(each.claims) == 0:
			each.unpin()
			delete(p.all, key)
		case len(each.ready) == target:
		case backoff > 0:
			idle = min(idle, backoff)
		case neediest == nil || len(each.ready) < len(neediest.ready):
			neediest = each
		}
	}
	return neediest, surplus, idle
}

func (p *Pools) awaitQuiet(ctx context.Context) {
	for deadline := time.Now().Add(maxDelay); time.Now().Before(deadline); {
		quiet := time.Since(time.Unix(0, p.lastRequest.Load()))
		if quiet >= quietPeriod || wait.For(ctx, quietPeriod-quiet) != nil {
			return
		}
	}
}

// refill takes one step towards a pool's target.
func (p *Pools) refill(ctx context.Context, to *pool) {
	switch {
	case p.config.Warmer.lacksSnapshot(to.source):
		p.refillSlowly(to, func() error { return p.config.Warmer.Warm(ctx, to.source, nil) })
	case !p.config.Warmer.savesMemory(to.source):
		p.refillSlowly(to, func() error { return p.addMachine(ctx, to) })
	default:
		p.finishRefill(to, p.addMachine(ctx, to))
	}
}

// refillSlowly is for a fresh boot, which other pools must not wait for: a template's service may take minutes to start.
func (p *Pools) refillSlowly(to *pool, work func() error) {
	p.mu.Lock()
	to.busy = true
	p.mu.Unlock()
	p.config.Work.Go(func() {
		p.finishRefill(to, work())
		p.changed.Notify()
	})
}

func (p *Pools) addMachine(ctx context.Context, to *pool) error {
	m, err := p.config.Warmer.Launch(ctx, machine.Unowned(to.source, true), machine.ForPool)
	if err != nil {
		return err
	}
	if err = m.WarmUp(ctx); err == nil {
		err = m.Promote()
	}
	if err != nil {
		m.Remove()
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	to.ready, to.failures, to.lastErr = append(to.ready, m), 0, nil
	return nil
}

func (p *Pools) finishRefill(to *pool, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	to.busy = false
	if err == nil {
		return
	}
	backoff, isNews := refillBackoff, true
	if apierr.CodeOf(err) == capacity.Code {
		backoff, isNews = noRoomBackoff, apierr.CodeOf(to.lastErr) != capacity.Code
	}
	to.lastErr, to.retryAt = err, time.Now().Add(backoff.Delay(to.failures))
	to.failures++
	if isNews && p.config.Work.Context().Err() == nil {
		slog.Warn("cannot refill a pool", "template", to.source.TemplateID, "retry", to.retryAt.Format(time.TimeOnly),
			"error", err)
	}
}
