package db_test

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"cubby/internal/model"
)

// winners counts how many concurrent calls succeed.
func winners(try func(id string) error) queryResult {
	var trying sync.WaitGroup
	var won atomic.Int32
	for i := range 24 {
		trying.Go(func() {
			if try(fmt.Sprint(i)) == nil {
				won.Add(1)
			}
		})
	}
	trying.Wait()
	return got(int(won.Load()), nil)
}

func limitsHoldAgainstWritersAtOnce(t *testing.T, open opener) {
	s, ctx := open(t), t.Context()
	must(t, s.AddProject(ctx, model.Project{Name: "p", Quota: model.Quota{Sandboxes: new(int64(3))}}))
	winners(func(id string) error {
		return s.InsertSandbox(ctx, model.Sandbox{ID: id, Project: "p", State: model.Starting})
	}).is(t, 3)
	winners(func(id string) error { return s.InsertVolume(ctx, model.Volume{ID: id, Project: "p", Name: id}, 3) }).is(t, 3)
	winners(func(id string) error {
		return s.InsertSecret(ctx, model.Secret{ID: id, Project: "p", Name: id, Reference: id}, 3)
	}).is(t, 3)
	winners(func(id string) error {
		return s.AddEscalation(ctx, model.Escalation{ID: id, Project: "p", Status: model.EscalationPending}, 3)
	}).is(t, 3)

	// A project is deleted or gets its sandbox, never both.
	for i := range 20 {
		name := fmt.Sprint("racing", i)
		must(t, s.AddProject(ctx, model.Project{Name: name}))
		deleted := make(chan error)
		go func() { deleted <- s.DeleteProject(ctx, name) }()
		made := s.InsertSandbox(ctx, model.Sandbox{ID: name, Project: name, State: model.Starting})
		if gone := <-deleted; (made == nil) == (gone == nil) {
			t.Fatalf("the create gave %v, and the delete %v", made, gone)
		}
	}
}

func meteringCountsEachStartOnce(t *testing.T, open opener) {
	s, ctx := open(t), t.Context()
	winners(func(id string) error {
		record := model.Sandbox{ID: id, Project: "default", State: model.Starting, EndAt: time.Now().Add(time.Hour)}
		inserted := s.InsertSandbox(ctx, record)
		record.State = model.Running
		return errors.Join(inserted, s.StartSandbox(ctx, record, false, model.Event{}), s.Meter(ctx, time.Now()),
			s.DeleteSandbox(ctx, record), s.Meter(ctx, time.Now()))
	}).is(t, 24)
	hours, err := s.UsageHours(ctx, "default", then, time.Now().Add(time.Hour))
	var starts int64
	for _, hour := range hours {
		starts += hour.Starts
	}
	got(starts, err).is(t, int64(24))
}
