package egress

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"cubby/internal/model"
	"cubby/internal/storage/db"
	"cubby/internal/util/apierr"
)

// flushDelay is how long a decision stays in memory only, and so the most that a crash loses.
const flushDelay = time.Second

// batchEntries keeps a sandbox that scans ports from holding up the database.
const batchEntries = 100

// decisionLog counts equal decisions in memory, and stores them in batches, off the path of any connection.
type decisionLog struct {
	store *db.Store
	// flushing lets a reader wait for the batch that is being stored.
	flushing sync.Mutex

	mu      sync.Mutex
	pending map[batchKey]map[model.DecisionKey]model.Decision
	due     *time.Timer
}

// batchKey keeps a sandbox's denials in a batch of their own, so that other traffic cannot push them out.
type batchKey struct {
	Owner
	allowed bool
}

func (l *decisionLog) add(owner Owner, key model.DecisionKey) {
	now := time.Now()
	l.merge(model.Decision{
		Project: owner.Project, SandboxID: owner.Sandbox, DecisionKey: key, Count: 1, FirstAt: now, LastAt: now,
	})
}

func (l *decisionLog) merge(more model.Decision) {
	batch := batchKey{Owner{more.Project, more.SandboxID}, more.Allowed}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.pending == nil {
		l.pending = map[batchKey]map[model.DecisionKey]model.Decision{}
		l.due = time.AfterFunc(flushDelay, func() {
			if err := l.flush(context.Background()); err != nil && !apierr.IsOutage(err) {
				slog.Error("cannot store the gateway's decisions", "error", err)
			}
		})
	}
	entries := l.pending[batch]
	if entries == nil {
		entries = map[model.DecisionKey]model.Decision{}
		l.pending[batch] = entries
	}
	if _, known := entries[more.DecisionKey]; !known && len(entries) >= batchEntries {
		more.DecisionKey = model.DecisionKey{
			Protocol: more.Protocol, Allowed: more.Allowed, Reason: "too many destinations in one second to list each",
		}
	}
	if other, known := entries[more.DecisionKey]; known {
		more.Count += other.Count
		// After an outage, more may be the older of the two.
		if other.FirstAt.Before(more.FirstAt) {
			more.FirstAt = other.FirstAt
		}
		if other.LastAt.After(more.LastAt) {
			more.LastAt = other.LastAt
		}
	}
	entries[more.DecisionKey] = more
}

func (l *decisionLog) flush(ctx context.Context) error {
	l.flushing.Lock()
	defer l.flushing.Unlock()
	l.mu.Lock()
	pending := l.pending
	l.pending = nil
	if pending != nil {
		l.due.Stop()
	}
	l.mu.Unlock()
	var first, err error
	// One transaction for each batch, so that a create never waits behind many.
	for _, entries := range pending {
		batch := slices.Collect(maps.Values(entries))
		if !apierr.IsOutage(err) {
			err = l.store.AddDecisions(ctx, batch)
			first = cmp.Or(first, err)
		}
		if apierr.IsOutage(err) {
			for _, entry := range batch {
				l.merge(entry)
			}
		}
	}
	return first
}
