package egress

import (
	"context"
	"database/sql"
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"cubby/internal/model"
	"cubby/internal/storage/db"
)

func TestACancelledReadLosesNoDecisions(t *testing.T) {
	store, err := db.Open(t.Context(), filepath.Join(t.TempDir(), db.FileName))
	if err != nil {
		t.Fatal(err)
	}
	defer store.Close()
	g, err := Start(Config{Store: store, ServerKey: "a server key"})
	if err != nil {
		t.Fatal(err)
	}
	owner := Owner{"default", "denied"}
	for range 3 {
		g.decisions.add(owner, model.DecisionKey{Protocol: protoDNS, Host: "a.test", Reason: "internet access is off"})
	}
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := g.Decisions(cancelled, Owner{"other", "reader"}); err == nil {
		t.Error("a cancelled read succeeded")
	}
	if listed, err := g.Decisions(t.Context(), owner); err != nil || len(listed) != 1 || listed[0].Count != 3 {
		t.Errorf("got %+v, %v", listed, err)
	}
}

func TestARefusedBatchCostsNoOtherSandboxItsDecisions(t *testing.T) {
	path := filepath.Join(t.TempDir(), db.FileName)
	store, err := db.Open(t.Context(), path)
	if err != nil {
		t.Fatal(err)
	}
	defer store.Close()
	file, err := sql.Open("sqlite", path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	if _, err := file.Exec(`CREATE TRIGGER refuse BEFORE INSERT ON network_decisions WHEN NEW.project = 'refused'
		BEGIN SELECT RAISE(ABORT, 'refused'); END`); err != nil {
		t.Fatal(err)
	}

	// Batches are stored in no particular order, so there are several of each kind.
	const sandboxes = 10
	decisions := &decisionLog{store: store}
	for i := range sandboxes {
		decisions.add(Owner{"refused", fmt.Sprint("refused", i)}, model.DecisionKey{Allowed: true})
		decisions.add(Owner{"default", fmt.Sprint(i)}, model.DecisionKey{Allowed: true})
	}
	if err := decisions.flush(t.Context()); err == nil {
		t.Error("the refusal was not reported")
	}
	for i := range sandboxes {
		if listed, err := store.Decisions(t.Context(), "default", fmt.Sprint(i)); err != nil || len(listed) != 1 {
			t.Errorf("sandbox %d has %+v, %v", i, listed, err)
		}
	}
}

func TestADecisionPutBackAfterAnOutageKeepsItsFirstTime(t *testing.T) {
	first, last := time.Unix(1, 0), time.Unix(2, 0)
	// With entries pending already, no flush is scheduled.
	entries := map[model.DecisionKey]model.Decision{{}: {Count: 1, FirstAt: last, LastAt: last}}
	decisions := &decisionLog{pending: map[batchKey]map[model.DecisionKey]model.Decision{{}: entries}}
	decisions.merge(model.Decision{Count: 1, FirstAt: first, LastAt: first})
	if got := entries[model.DecisionKey{}]; got.Count != 2 || !got.FirstAt.Equal(first) || !got.LastAt.Equal(last) {
		t.Errorf("got %+v", got)
	}
}
