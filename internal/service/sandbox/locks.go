package sandbox

import (
	"context"
	"sync"
)

// locks is a lock for each name, which takes no memory while it is free.
type locks struct {
	mu sync.Mutex
	// held maps a name to a channel that is closed on unlock.
	held map[string]chan struct{}
}

func (l *locks) lock(ctx context.Context, name string) (unlock func(), err error) {
	for {
		unlock, freed := l.take(name)
		if unlock != nil {
			return unlock, nil
		}
		select {
		case <-freed:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

func (l *locks) tryLock(name string) (unlock func(), taken bool) {
	unlock, _ = l.take(name)
	return unlock, unlock != nil
}

// take gives the lock, or else a channel that is closed when its holder lets go.
func (l *locks) take(name string) (func(), chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if freed, taken := l.held[name]; taken {
		return nil, freed
	}
	if l.held == nil {
		l.held = map[string]chan struct{}{}
	}
	freed := make(chan struct{})
	l.held[name] = freed
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.held, name)
		close(freed)
	}, nil
}

func (l *locks) isHeld(name string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.held[name] != nil
}
