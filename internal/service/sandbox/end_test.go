package sandbox_test

import (
	"testing"
	"time"

	"cubby/internal/host/capacity"
	"cubby/internal/host/runtime/fake"
	"cubby/internal/model"
	"cubby/internal/service/sandbox"
	"cubby/internal/util/apierr"
)

func TestAKillStopsTheCodeAndFreesTheQuotaBeforeTheMachineIsRemoved(t *testing.T) {
	run(t, func(t *testing.T, s server) {
		id := s.createWithWork(model.Settings{})
		finishTeardown := s.Fake.Block(fake.Destroy)
		s.must(s.Manager.Kill(t.Context(), project, id))
		held, err := s.DB.QuotaUsage(t.Context(), project)
		s.must(err)
		if held.Sandboxes != 0 || s.Fake.MemoryUse() != 0 {
			t.Errorf("the project holds %+v, and live machines %d bytes", held, s.Fake.MemoryUse())
		}
		s.wantMachines(1)
		finishTeardown()
		settle()
		s.wantMachines(0)
	})
}

func TestACreateWaitsForTheRoomOfAKilledSandbox(t *testing.T) {
	run(t, func(t *testing.T, s server) {
		first := s.createWithWork(model.Settings{})
		create := sandbox.CreateRequest{Project: project, Source: s.Source}
		if _, err := s.Manager.Create(t.Context(), create); apierr.CodeOf(err) != capacity.Code {
			t.Fatalf("a second sandbox got %v", err)
		}
		time.AfterFunc(5*time.Second, s.Fake.Block(fake.Destroy))
		s.must(s.Manager.Kill(t.Context(), project, first))
		s.createWithWork(model.Settings{})
	}, withRoomForOne)
}

func TestAStopWaitsForTeardowns(t *testing.T) {
	run(t, func(t *testing.T, s server) {
		id := s.createWithWork(model.Settings{})
		time.AfterFunc(5*time.Second, s.Fake.Block(fake.Destroy))
		s.must(s.Manager.Kill(t.Context(), project, id))
		s.Stop()
		s.wantMachines(0)
	})
}
