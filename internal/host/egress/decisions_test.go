package egress

import (
	"context"
	"path/filepath"
	"testing"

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
