// Package keylock provides a mutex for each string key. Waiting for one can be cancelled.
package keylock

import (
	"context"
	"sync"
)

// Locks takes no memory for a key that is free. Its zero value is ready to use.
type Locks struct {
	mu sync.Mutex
	// held maps a key to a channel that is closed on unlock.
	held map[string]chan struct{}
}

// Lock waits for the key's lock, or for ctx to end.
func (l *Locks) Lock(ctx context.Context, key string) (unlock func(), err error) {
	for {
		unlock, freed := l.acquire(key)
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

// TryLock takes the key's lock if it is free.
func (l *Locks) TryLock(key string) (unlock func(), ok bool) {
	unlock, _ = l.acquire(key)
	return unlock, unlock != nil
}

// IsHeld reports whether anyone holds the key's lock at this moment.
func (l *Locks) IsHeld(key string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.held[key] != nil
}

// acquire returns the unlock function, or else a channel that is closed when the holder unlocks.
func (l *Locks) acquire(key string) (func(), chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if freed, taken := l.held[key]; taken {
		return nil, freed
	}
	if l.held == nil {
		l.held = map[string]chan struct{}{}
	}
	freed := make(chan struct{})
	l.held[key] = freed
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.held, key)
		close(freed)
	}, nil
}
