// Package workgroup tracks a service's requests and goroutines, so that closing the service can wait for them.
package workgroup

import (
	"context"
	"sync"

	"cubby/internal/util/apierr"
)

// ErrStopping refuses work once Close has begun.
var ErrStopping = apierr.NodeUnavailable("the server is stopping; try again once it is back")

// Group is safe for concurrent use.
type Group struct {
	ctx    context.Context
	cancel context.CancelFunc
	// mu keeps work from starting while Close cancels.
	mu      sync.RWMutex
	running sync.WaitGroup
}

// New returns a group whose context has the values of ctx, and ends only with Close.
func New(ctx context.Context) *Group {
	g := new(Group)
	g.ctx, g.cancel = context.WithCancel(context.WithoutCancel(ctx))
	return g
}

// Context ends when Close begins.
func (g *Group) Context() context.Context { return g.ctx }

// Enter counts the caller's work until it calls leave.
func (g *Group) Enter() (leave func(), err error) {
	g.mu.RLock()
	defer g.mu.RUnlock()
	if g.ctx.Err() != nil {
		return nil, ErrStopping
	}
	g.running.Add(1)
	return g.running.Done, nil
}

// Do runs work that Close should interrupt: its context ends with ctx, or with the group's.
func (g *Group) Do(ctx context.Context, work func(context.Context) error) error {
	leave, err := g.Enter()
	if err != nil {
		return err
	}
	defer leave()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(g.ctx, cancel)()
	return work(ctx)
}

// Go runs work in a goroutine, unless Close has begun.
func (g *Group) Go(work func()) {
	if leave, err := g.Enter(); err == nil {
		go func() {
			defer leave()
			work()
		}()
	}
}

// Continue is Go for work that must run even if Close has begun. The caller must be between Enter and leave.
func (g *Group) Continue(work func()) { g.running.Go(work) }

// Close cancels the group's context and waits for its work.
func (g *Group) Close() {
	g.mu.Lock()
	g.cancel()
	g.mu.Unlock()
	g.running.Wait()
}
