package cluster

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"cubby/internal/storage/db"
	"cubby/internal/util/apierr"
)

var errLapsed = apierr.NodeUnavailable("this node cannot reach the cluster's database, " +
	"and has halted its sandboxes until it can; try again")

// lease is the node's view of its own lease, by its own clock.
type lease struct {
	// member ends when the node learns that it was evicted.
	member  context.Context
	evict   context.CancelFunc
	current atomic.Pointer[term]

	// mu serializes changes and calls of the watcher.
	mu      sync.Mutex
	timer   *time.Timer
	watcher func(held bool)
}

// term is a lease as one renewal left it.
type term struct {
	until time.Time
	// steadySince is the start of an unbroken series of renewals.
	steadySince time.Time
	// held ends when the lease lapses.
	held  context.Context
	lapse context.CancelCauseFunc
}

// extend counts from when the renewal was requested, since the database cannot have counted from earlier.
func (l *lease) extend(asked time.Time, length time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	next, last := term{until: asked.Add(length), steadySince: time.Now()}, l.current.Load()
	if !time.Now().Before(next.until) || last != nil && next.until.Before(last.until) {
		return
	}
	regained := last != nil && last.held.Err() != nil
	if last == nil || regained {
		next.held, next.lapse = context.WithCancelCause(context.Background())
	} else {
		next.held, next.lapse = last.held, last.lapse
		if time.Until(last.until) > length/2 {
			next.steadySince = last.steadySince
		}
	}
	l.current.Store(&next)
	if l.timer != nil {
		l.timer.Stop()
	}
	l.timer = time.AfterFunc(time.Until(next.until), func() { l.end(&next) })
	if regained {
		slog.Info("this node is still a member of the cluster, and carries on")
		l.notifyLocked(true)
	}
}

// end does nothing if the term has been renewed.
func (l *lease) end(ending *term) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if ending == l.current.Load() && ending.held.Err() == nil {
		ending.lapse(errLapsed)
		l.notifyLocked(false)
		slog.Warn("this node has lost its lease, and has halted its sandboxes")
	}
}

func (l *lease) notifyLocked(held bool) {
	if l.watcher != nil {
		l.watcher(held)
	}
}

func (l *lease) stop() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.timer.Stop()
}

func (n *Node) renew(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, n.Lease/3)
	defer cancel()
	status, asked := n.Status(), time.Now()
	err := n.Store.Renew(ctx, n.Lease, status)
	switch {
	case err == nil:
		n.lease.extend(asked, n.Lease)
	case errors.Is(err, db.ErrEvicted):
		n.lease.end(n.lease.current.Load())
		n.lease.evict()
	}
	return err
}

// CheckLease returns an error if the node's lease has lapsed. It returns nil on a single server.
func (n *Node) CheckLease() error {
	if n == nil {
		return nil
	}
	// A process that was stopped may get here before its timer does.
	if now := n.lease.current.Load(); now.held.Err() != nil || time.Now().After(now.until) {
		return errLapsed
	}
	return nil
}

// WithLease returns a context that ends if the lease lapses.
func (n *Node) WithLease(ctx context.Context) (context.Context, context.CancelFunc) {
	now := n.lease.current.Load()
	if time.Now().After(now.until) {
		n.lease.end(now)
	}
	return endWith(ctx, now.held)
}

// endWith returns a context that also ends when other does, with the same cause.
func endWith(ctx, other context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	if other.Err() != nil {
		cancel(context.Cause(other))
	}
	stop := context.AfterFunc(other, func() { cancel(context.Cause(other)) })
	return ctx, func() { stop(); cancel(nil) }
}

// WatchLease calls watcher now, and whenever the lease lapses or is regained. The watcher must be quick.
func (n *Node) WatchLease(watcher func(held bool)) {
	n.lease.mu.Lock()
	defer n.lease.mu.Unlock()
	n.lease.watcher = watcher
	watcher(n.lease.current.Load().held.Err() == nil)
}

// Evicted is closed once the node has learnt that the cluster declared it dead. It is nil for a single server.
func (n *Node) Evicted() <-chan struct{} {
	if n == nil {
		return nil
	}
	return n.lease.member.Done()
}

// IsEvicted reports whether the channel of Evicted is closed.
func (n *Node) IsEvicted() bool { return n != nil && n.lease.member.Err() != nil }

// OnEvicted calls react if the node is evicted before it closes.
func (n *Node) OnEvicted(react func()) {
	n.work.Go(func() {
		select {
		case <-n.Evicted():
			react()
		case <-n.work.Context().Done():
		}
	})
}
