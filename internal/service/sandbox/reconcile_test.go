package sandbox_test

import (
	"testing"
	"time"

	"cubby/internal/host/runtime/fake"
	"cubby/internal/model"
)

func TestLogsArePrunedOnScheduleAndNotAtEachWake(t *testing.T) {
	run(t, func(t *testing.T, s server) {
		settle()
		ended := model.Sandbox{ID: "ended", Project: project}
		s.must(s.DB.AddEvents(t.Context(), ended, model.Event{At: time.Now().Add(-48 * time.Hour), Kind: "killed"}))
		s.Manager.ReconcileSoon()
		s.Artifacts.CollectSoon()
		settle()
		s.wantEvents(ended.ID, "killed")
		time.Sleep(time.Minute)
		s.wantEvents(ended.ID)
	})
}

func TestAMachineThatCouldNotBeRemovedIsRemovedLater(t *testing.T) {
	run(t, func(t *testing.T, s server) {
		killed, kept := s.createWithWork(model.Settings{}), s.createWithWork(model.Settings{})
		s.Fake.FailOnce(fake.Destroy, errInjected)
		s.must(s.Manager.Kill(t.Context(), project, killed))
		s.wantMachines(2)
		time.Sleep(time.Minute)
		s.wantMachines(1)
		s.wantWork(kept, "work")
	})
}

func TestAPausedSandboxEndsWithItsRetention(t *testing.T) {
	run(t, func(t *testing.T, s server) {
		id := s.createWithWork(model.Settings{Retention: time.Hour})
		s.must(s.pause(id))
		time.Sleep(59 * time.Minute)
		s.wantState(id, model.Paused)
		time.Sleep(3 * time.Minute)
		s.wantEvents(id, "created", "paused", "expired")
	})
}

func TestSandboxesEndWithTheSandboxThatCreatedThem(t *testing.T) {
	run(t, func(t *testing.T, s server) {
		parent := s.Create(model.Settings{Trust: model.Trust{CallsAPI: true}})
		child := s.Create(model.Settings{Trust: model.Trust{Creator: "sandbox:" + parent.ID}})
		s.must(s.Manager.Kill(t.Context(), project, parent.ID))
		settle()
		s.wantEvents(child.ID, "created", "killed")
	})
}
