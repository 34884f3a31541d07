package ingress

import (
	"context"
	"sync"
	"time"

	"cubby/internal/storage/db"
)

// reachable lists the sandboxes of other nodes. The query is expensive, so only one runs at a time, and all callers who
// wait meanwhile share the next.
type reachable struct {
	mu      sync.Mutex
	askedAt time.Time
	ids     []string
	err     error
}

func (r *reachable) list(ctx context.Context, records *db.Shared) ([]string, error) {
	came := time.Now()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.askedAt.Before(came) {
		r.askedAt = time.Now()
		r.ids, r.err = records.ReachableSandboxIDs(context.WithoutCancel(ctx))
	}
	return r.ids, r.err
}
