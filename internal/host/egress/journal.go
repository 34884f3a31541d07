package egress

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"cubby/internal/model"
	"cubby/internal/storage/db"
	"cubby/internal/util/apierr"
)

// journalDelay is the most that a crash loses of the decisions.
const journalDelay = time.Second

// batchEntries keeps a sandbox that scans from holding up the store.
const batchEntries = 100

// journal counts equal decisions in memory, and stores them in batches, off the path of any connection.
type journal struct {
	store *db.Store
	// flushing lets a reader wait for the batch that is being stored.
	flushing sync.Mutex

	mu      sync.Mutex
	pending map[ledger]map[model.DecisionKey]*model.Decision
	due     *time.Timer
}

// ledger keeps a sandbox's denials apart, so that other traffic cannot push them out.
type ledger struct {
	Owner
	allowed bool
}

func newJournal(records *db.Store) *journal { return &journal{store: records} }

func (j *journal) add(owner Owner, key model.DecisionKey) {
	now := time.Now()
	j.merge(model.Decision{Project: owner.Project, SandboxID: owner.Sandbox, DecisionKey: key, Count: 1, FirstAt: now, LastAt: now})
}

func (j *journal) merge(more model.Decision) {
	key, book := more.DecisionKey, ledger{Owner{more.Project, more.SandboxID}, more.Allowed}
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.pending == nil {
		j.pending = map[ledger]map[model.DecisionKey]*model.Decision{}
		j.due = time.AfterFunc(journalDelay, func() {
			if err := j.flush(context.Background()); err != nil && !apierr.IsOutage(err) {
				slog.Error("cannot store the gateway's decisions", "error", err)
			}
		})
	}
	entries := j.pending[book]
	if entries == nil {
		entries = map[model.DecisionKey]*model.Decision{}
		j.pending[book] = entries
	}
	if len(entries) >= batchEntries && entries[key] == nil {
		key = model.DecisionKey{Protocol: key.Protocol, Allowed: key.Allowed, Reason: "too many destinations in one second to list each"}
	}
	if entries[key] == nil {
		entries[key] = &model.Decision{Project: more.Project, SandboxID: more.SandboxID, DecisionKey: key, FirstAt: more.FirstAt}
	}
	if entries[key].Count += more.Count; more.LastAt.After(entries[key].LastAt) {
		entries[key].LastAt = more.LastAt
	}
}

func (j *journal) flush(ctx context.Context) (err error) {
	j.flushing.Lock()
	defer j.flushing.Unlock()
	j.mu.Lock()
	pending := j.pending
	if j.pending = nil; pending != nil {
		j.due.Stop()
	}
	j.mu.Unlock()
	// One transaction for each, so that a create never waits behind many.
	for _, entries := range pending {
		batch := make([]model.Decision, 0, len(entries))
		for _, entry := range entries {
			batch = append(batch, *entry)
		}
		if err == nil {
			err = j.store.AddDecisions(ctx, batch)
		}
		if apierr.IsOutage(err) {
			for _, entry := range batch {
				j.merge(entry)
			}
		}
	}
	return err
}
