package sandbox

import (
	"log/slog"
	"slices"
	"time"
)

const (
	// A refill waits for a lull in requests, but not for ever.
	lull        = 100 * time.Millisecond
	longestWait = time.Second

	firstBackoff   = time.Second
	longestBackoff = 5 * time.Minute
	// reviewInterval is how soon a fall in demand is noticed.
	reviewInterval = 30 * time.Second
)

// refill brings the pools to their targets, one restore at a time.
func (p *pools) refill() {
	for p.manager.ctx.Err() == nil {
		neediest, surplus, idle := p.review()
		for _, c := range surplus {
			c.destroy()
		}
		if neediest == nil {
			p.sleep(idle, p.changed)
			continue
		}
		p.awaitLull()
		p.add(neediest)
	}
}

// review drops what is not wanted, and picks the pool to add to. If there is
// none, idle is how long that will stay so unless something changes.
func (p *pools) review() (neediest *pool, surplus []*machine, idle time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	idle = reviewInterval
	for key, each := range p.all {
		each.ready = slices.DeleteFunc(each.ready, func(c *machine) bool {
			dead := c.hasStopped()
			if dead {
				surplus = append(surplus, c)
			}
			return dead
		})
		target := each.target()
		if p.manager.Cluster.Draining() {
			target = 0
		}
		for len(each.ready) > target {
			surplus = append(surplus, each.take())
		}
		switch wait := time.Until(each.retryAt); {
		case each.busy:
		case each.fixed == nil && len(each.claims) == 0:
			each.unpin()
			delete(p.all, key)
		case len(each.ready) == target:
		case wait > 0:
			idle = min(idle, wait)
		case neediest == nil || len(each.ready) < len(neediest.ready):
			neediest = each
		}
	}
	return neediest, surplus, idle
}

func (p *pools) awaitLull() {
	for giveUp := time.Now().Add(longestWait); time.Now().Before(giveUp) && p.manager.ctx.Err() == nil; {
		quiet := time.Since(time.Unix(0, p.manager.lastBusy.Load()))
		if quiet >= lull {
			return
		}
		p.sleep(lull-quiet, nil)
	}
}

func (p *pools) add(to *pool) {
	switch m := p.manager; {
	case m.lacksWarmSnapshot(to.source):
		p.aside(to, func() error { return m.Warm(m.ctx, to.source, nil) })
	case !m.hasWarmSnapshots(to.source.Spec):
		p.aside(to, func() error { return p.launch(to) })
	default:
		p.settle(to, p.launch(to))
	}
}

func (p *pools) launch(to *pool) error {
	m := p.manager
	c, err := m.launchFresh(m.ctx, unowned(to.source, true), forPool)
	if err != nil {
		return err
	}
	if err = c.warmUp(m.ctx); err == nil {
		err = c.Promote()
	}
	if err != nil {
		c.destroy()
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	to.ready, to.failures, to.lastErr = append(to.ready, c), 0, nil
	return nil
}

// aside is for a fresh boot, which the other pools must not wait for: a template's service may take minutes to come up.
func (p *pools) aside(to *pool, work func() error) {
	p.mu.Lock()
	to.busy = true
	p.mu.Unlock()
	p.manager.background(func() {
		p.settle(to, work())
		p.wake()
	})
}

func (p *pools) settle(to *pool, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if to.busy = false; err != nil {
		p.backOff(to, err)
	}
}

// backOff needs mu held.
func (p *pools) backOff(to *pool, err error) {
	to.lastErr = err
	to.retryAt = time.Now().Add(min(firstBackoff<<min(to.failures, 16), longestBackoff))
	to.failures++
	if p.manager.ctx.Err() == nil {
		slog.Warn("cannot refill a pool", "template", to.source.TemplateID, "retry", to.retryAt.Format(time.TimeOnly), "error", err)
	}
}

func (p *pools) sleep(length time.Duration, wake <-chan struct{}) {
	select {
	case <-time.After(length):
	case <-wake:
	case <-p.manager.ctx.Done():
	}
}
