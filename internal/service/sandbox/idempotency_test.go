package sandbox_test

import (
	"testing"

	"cubby/internal/host/runtime/fake"
	"cubby/internal/model"
	"cubby/internal/service/sandbox"
	"cubby/internal/util/apierr"
)

func (s server) keyedCreate(requestHash string) func() (model.Sandbox, error) {
	manager := s.Manager
	request := sandbox.CreateRequest{Project: project, Source: s.Source, IdempotencyKey: "key", RequestHash: requestHash}
	return func() (model.Sandbox, error) { return manager.Create(s.t.Context(), request) }
}

func TestARepeatedCreateReturnsTheFirstSandboxEvenAfterItsEnd(t *testing.T) {
	run(t, func(t *testing.T, s server) {
		first, err := s.keyedCreate("request")()
		s.must(err)
		s.must(s.Manager.Kill(t.Context(), project, first.ID))
		s.Crash()
		again, err := s.keyedCreate("request")()
		s.must(err)
		if again.ID != first.ID || again.TemplateID != first.TemplateID || again.Spec.Size.CPUs != first.Spec.Size.CPUs {
			t.Errorf("got %+v", again)
		}
		if _, err := s.keyedCreate("another")(); apierr.CodeOf(err) != "idempotency_request_mismatch" {
			t.Errorf("another request gave %v", err)
		}
		s.wantMachines(0)
	})
}

func TestAKeyIsTakenWhileItsCreateRunsAndFreeOnceThatHasFailed(t *testing.T) {
	run(t, func(t *testing.T, s server) {
		s.Fake.FailOnce(fake.Boot, errInjected)
		if _, err := s.keyedCreate("first")(); apierr.CodeOf(err) != "sandbox_create_failed" {
			t.Fatalf("got %v", err)
		}

		release := s.Fake.Block(fake.Boot)
		create, outcome := s.keyedCreate("second"), make(chan error)
		go func() {
			_, err := create()
			outcome <- err
		}()
		settle()
		if _, err := create(); apierr.CodeOf(err) != "idempotency_in_progress" {
			t.Errorf("got %v", err)
		}
		s.Crash()
		if <-outcome == nil {
			t.Fatal("a create outlived its server")
		}
		release()

		created, err := s.keyedCreate("third")()
		s.must(err)
		s.wantState(created.ID, model.Running)
		s.wantMachines(1)
	})
}
