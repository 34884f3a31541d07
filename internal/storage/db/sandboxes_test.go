package db_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"cubby/internal/model"
	"cubby/internal/storage/db"
)

func pagesGiveEveryMatchOnceInOrder(t *testing.T, open opener) {
	s, ctx := open(t), t.Context()
	var all []model.Sandbox
	for i := range 60 {
		record := model.Sandbox{
			ID: fmt.Sprintf("s%02d", i), Project: "default",
			State: []model.State{model.Starting, model.Running, model.Paused, model.Suspended}[i%4],
			// Several share a time, as in a burst.
			StartedAt: time.UnixMicro(int64(i / 3)),
			Settings:  model.Settings{Metadata: map[string]string{"a": fmt.Sprint(i % 2), "b": fmt.Sprint(i % 5)}},
		}
		if err := s.InsertSandbox(ctx, record); err != nil {
			t.Fatal(err)
		}
		all = append(all, record)
	}
	rapid.Check(t, func(t *rapid.T) {
		filter := db.SandboxFilter{
			Project: "default",
			State:   rapid.SampledFrom([]model.State{"", model.Running, model.Paused}).Draw(t, "state"),
			Metadata: rapid.MapOf(rapid.SampledFrom([]string{"a", "b"}), rapid.SampledFrom([]string{"0", "1"})).
				Draw(t, "metadata"),
		}
		page := db.Page{Limit: rapid.IntRange(0, 20).Draw(t, "limit"), Ascending: rapid.Bool().Draw(t, "ascending")}
		var want, got []string
		for _, record := range all {
			shown := map[model.State]model.State{
				model.Running: model.Running, model.Suspended: model.Running, model.Paused: model.Paused,
			}[record.State]
			matches := shown != "" && (filter.State == "" || filter.State == shown)
			for key, value := range filter.Metadata {
				matches = matches && record.Settings.Metadata[key] == value
			}
			if matches {
				want = append(want, record.ID)
			}
		}
		if !page.Ascending {
			slices.Reverse(want)
		}
		for more := true; more; more = page.After != "" {
			found, next, err := s.Sandboxes(ctx, filter, page)
			if err != nil {
				t.Fatal(err)
			}
			for _, record := range found {
				got = append(got, record.ID)
			}
			page.After = next
		}
		if !slices.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	})
}

func pruneKeepsTheLogsThatMatter(t *testing.T, open opener) {
	s, ctx := open(t), t.Context()
	paused := model.Sandbox{ID: "paused", Project: "default", State: model.Paused}
	ended, recent := model.Sandbox{ID: "ended", Project: "default"}, model.Sandbox{ID: "recent", Project: "default"}
	var long []model.Event
	for i := range db.MaxEvents + 5 {
		long = append(long, model.Event{At: time.UnixMicro(int64(i))})
	}
	for _, err := range []error{
		s.UpdateSandbox(ctx, paused, long...), s.AddEvents(ctx, ended, long[0]),
		s.AddEvents(ctx, recent, long[0], model.Event{At: time.Now()}),
		s.Prune(ctx, time.Now().Add(-time.Hour)),
	} {
		if err != nil {
			t.Fatal(err)
		}
	}
	for id, want := range map[string]int{"paused": db.MaxEvents, "ended": 0, "recent": 2} {
		if log, err := s.Events(ctx, "default", id, time.Unix(0, 0), 2*db.MaxEvents); err != nil || len(log) != want {
			t.Errorf("%s has %d events and %v, want %d", id, len(log), err, want)
		}
	}
}
