package files

import "sync"

// pathLocks serialises uploads to the same path, so that their contents never interleave.
type pathLocks struct {
	mu sync.Mutex
	// held has a channel for each locked path, which is closed on unlocking.
	held map[string]chan struct{}
}

// uploadLocks is global because the file system is.
var uploadLocks = pathLocks{held: map[string]chan struct{}{}}

func (l *pathLocks) lock(path string) (unlock func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.held[path] != nil {
		released := l.held[path]
		l.mu.Unlock()
		<-released
		l.mu.Lock()
	}
	released := make(chan struct{})
	l.held[path] = released
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.held, path)
		close(released)
	}
}
