package sandbox_test

import (
	"context"
	"testing"
	"time"

	"cubby/internal/host/capacity"
	"cubby/internal/host/runtime/fake"
	"cubby/internal/model"
	"cubby/internal/service/sandbox"
	"cubby/internal/service/servicetest"
	"cubby/internal/util/apierr"
)

const gigabyte = 1 << 30

var watermarks = capacity.WatermarksOf(servicetest.TotalMemory)

// swapOutOlder returns two sandboxes of a gigabyte each, on a host that has room for only the second.
func swapOutOlder(s server, settings model.Settings) (older, newer string) {
	s.t.Helper()
	older = s.createWithWork(settings)
	time.Sleep(time.Second)
	newer = s.createWithWork(model.Settings{})
	s.Machine(older).SetMemoryUse(gigabyte)
	s.Machine(newer).SetMemoryUse(gigabyte)
	s.SetFreeMemory(watermarks.Low - 1)
	time.Sleep(5 * time.Second)
	s.wantState(older, model.Suspended)
	s.wantState(newer, model.Running)
	return older, newer
}

func TestTrafficWakesASwappedOutSandboxInPlaceOfAnIdleOne(t *testing.T) {
	run(t, func(t *testing.T, s server) {
		older, newer := swapOutOlder(s, model.Settings{})
		if !s.Manager.IsRunning(older) || !s.Manager.IsInterrupted(older) {
			t.Error("a swapped-out sandbox should count as running, and as interrupted")
		}
		s.SetFreeMemory(gigabyte)
		s.must(s.request(older))
		s.wantWork(older, "work")
		s.wantEvents(older, "created", "swapped_out", "resumed")
		s.wantState(newer, model.Suspended)
	})
}

func TestASwappedOutSandboxResumesByItselfWhenThereIsRoom(t *testing.T) {
	run(t, func(t *testing.T, s server) {
		older, newer := swapOutOlder(s, model.Settings{})
		deadline := s.Record(older).EndAt
		s.must(s.Manager.Kill(t.Context(), project, newer))
		time.Sleep(5 * time.Second)
		s.wantWork(older, "work")
		if got := s.Record(older).EndAt; !got.Equal(deadline) {
			t.Errorf("its deadline moved from %s to %s", deadline, got)
		}
	})
}

func TestASwappedOutSandboxIsPausedAtItsDeadlineWithoutAMachine(t *testing.T) {
	run(t, func(t *testing.T, s server) {
		older, _ := swapOutOlder(s, model.Settings{Lifetime: time.Minute, AutoPause: true})
		time.Sleep(time.Minute)
		s.wantState(older, model.Paused)
		s.wantEvents(older, "created", "swapped_out", "paused")
	})
}

func TestIdleMachinesAreEvictedBeforeASandboxIsSwappedOut(t *testing.T) {
	run(t, func(t *testing.T, s server) {
		paused, running := s.createWithWork(model.Settings{}), s.createWithWork(model.Settings{})
		s.must(s.pause(paused))
		s.SetFreeMemory(watermarks.Low - 1)
		time.Sleep(2 * time.Second)
		s.wantMachines(1)
		s.wantEvents(running, "created")
	}, withStandby)
}

func TestASandboxThatOutgrowsTheHostLosesACommand(t *testing.T) {
	run(t, func(t *testing.T, s server) {
		id := s.createWithWork(model.Settings{})
		s.Machine(id).SetMemoryUse(servicetest.TotalMemory - watermarks.Critical/2)
		time.Sleep(2 * time.Second)
		s.wantWork(id, "work")
		s.wantEvents(id, "created", "memory_kill")
	})
}

func TestAStartThatTheHostHasNoMemoryForIsAbortedAndAdmittedAgain(t *testing.T) {
	run(t, func(t *testing.T, s server) {
		id := s.createWithWork(model.Settings{})
		s.must(s.pause(id))
		aborts := 0
		// Each start takes all of the memory until it is aborted.
		abortStarts := func(count int) (stop func()) {
			aborts = 0
			return s.Fake.Intercept(fake.Restore, func(ctx context.Context, _ *fake.Machine) error {
				if aborts == count {
					return nil
				}
				s.SetFreeMemory(0)
				<-ctx.Done()
				s.SetFreeMemory(8 * gigabyte)
				aborts++
				return ctx.Err()
			})
		}

		stop := abortStarts(100)
		if err := s.connect(id); apierr.CodeOf(err) != capacity.Code || aborts != 3 {
			t.Fatalf("got %v after %d aborts", err, aborts)
		}
		s.wantState(id, model.Paused)
		stop()

		abortStarts(2)
		s.must(s.connect(id))
		s.wantWork(id, "work")
	})
}

func TestABootThatIsAlwaysAbortedIsTriedThreeTimes(t *testing.T) {
	run(t, func(t *testing.T, s server) {
		s.Fake.Intercept(fake.Boot, func(ctx context.Context, _ *fake.Machine) error {
			s.SetFreeMemory(0)
			<-ctx.Done()
			s.SetFreeMemory(8 * gigabyte)
			return ctx.Err()
		})
		_, err := s.Manager.Create(t.Context(), sandbox.CreateRequest{Project: project, Source: s.Source})
		if boots := s.Fake.Calls(fake.Boot); apierr.CodeOf(err) != capacity.Code || boots != 3 {
			t.Errorf("got %v after %d boots", err, boots)
		}
	})
}

func TestTrafficResumesOnlyAPausedSandboxWithAutoResume(t *testing.T) {
	run(t, func(t *testing.T, s server) {
		plain, waking := s.createWithWork(model.Settings{}), s.createWithWork(model.Settings{AutoResume: true})
		s.must(s.pause(plain))
		s.must(s.pause(waking))
		s.Restart()
		if err := s.request(plain); !apierr.Is(err, apierr.NotFound) {
			t.Errorf("got %v", err)
		}
		s.must(s.request(waking))
		s.wantWork(waking, "work")
	})
}

func TestTrafficWaitsOutAPauseThatFails(t *testing.T) {
	run(t, func(t *testing.T, s server) {
		id := s.createWithWork(model.Settings{})
		s.Fake.Intercept(fake.SaveMemory, func(context.Context, *fake.Machine) error {
			time.Sleep(time.Minute)
			return errInjected
		})
		began := time.Now()
		go func() { _ = s.Manager.Pause(t.Context(), project, id, sandbox.PauseRequest{}) }()
		settle()
		if err := s.request(id); err != nil || time.Since(began) < time.Minute {
			t.Errorf("got %v after %s", err, time.Since(began))
		}
	})
}
