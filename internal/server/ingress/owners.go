package ingress

import (
	"context"
	"net/http"
	"sync"
	"time"

	"cubby/internal/cluster"
	"cubby/internal/model"
	"cubby/internal/storage/db"
)

const (
	maxCachedOwners = 1 << 16
	// ownerTTL limits how long traffic goes through a sandbox's previous node.
	ownerTTL = 10 * time.Second
)

type owner struct {
	node  string
	until time.Time
}

// forward proxies a request to the sandbox's node, which checks the tokens itself.
func (i *Ingress) forward(w http.ResponseWriter, r *http.Request, id, node string) error {
	err := i.cluster.Forward(w, r, node)
	if err != nil {
		i.owners.Remove(id)
	}
	return err
}

// cachedOwner is only for a request's first node. Later nodes ask the database, so a stale entry causes no loop.
func (i *Ingress) cachedOwner(r *http.Request, id string) string {
	if i.cluster == nil || cluster.Hops(r.Context()) > 0 {
		return ""
	}
	if known, _ := i.owners.Get(id); time.Now().Before(known.until) && i.cluster.StateOf(known.node) == model.NodeReady {
		return known.node
	}
	return ""
}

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
