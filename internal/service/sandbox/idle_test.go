package sandbox_test

import (
	"testing"
	"time"

	"cubby/internal/host/runtime/fake"
	"cubby/internal/model"
	"cubby/internal/service/sandbox"
	"cubby/internal/service/sandbox/lifecycle"
	"cubby/internal/util/apierr"
)

const idleTimeout = time.Minute

// pausesWhenIdle would be killed before its idle timeout, if that did not move its deadline.
var pausesWhenIdle = model.Settings{Lifetime: idleTimeout / 2, IdleTimeout: idleTimeout}

func TestAnUnusedSandboxIsPausedAndTrafficResumesIt(t *testing.T) {
	for name, sleeps := range map[string]bool{"awake": false, "asleep": true} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, s server) {
				id := s.createWithWork(pausesWhenIdle)
				for range 2 {
					s.Machine(id).SetDaemon(!sleeps)
					time.Sleep(idleTimeout - time.Second)
					s.wantAsleep(id, sleeps)
					time.Sleep(2 * time.Second)
					s.wantState(id, model.Paused)
					s.must(s.request(id))
					s.wantWork(id, "work")
				}
			}, withSleep)
		})
	}
}

func TestEachKindOfUseLengthensTheLife(t *testing.T) {
	for name, use := range map[string]func(s server, id string){
		"a request":        func(s server, id string) { s.must(s.request(id)) },
		"a connect":        func(s server, id string) { s.must(s.connect(id)) },
		"outbound traffic": func(s server, id string) { s.Machine(id).UseNetwork() },
		"work":             func(s server, id string) { s.Machine(id).UseCPU(time.Second) },
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, s server) {
				id := s.createWithWork(pausesWhenIdle)
				for range 10 {
					time.Sleep(idleTimeout - 10*time.Second)
					use(s, id)
				}
				time.Sleep(10 * time.Second)
				s.wantEvents(id, "created")
				if left := time.Until(s.Record(id).EndAt); left < idleTimeout-10*time.Second {
					t.Errorf("its deadline is %s away", left)
				}
				time.Sleep(idleTimeout)
				s.wantEvents(id, "created", "paused")
			})
		})
	}
}

func TestTickingOverAndMetricsAreNoUse(t *testing.T) {
	run(t, func(t *testing.T, s server) {
		id := s.createWithWork(pausesWhenIdle)
		on := s.Machine(id)
		for range idleTimeout/time.Second + 1 {
			on.UseCPU(5 * time.Millisecond)
			_, err := s.Manager.Metrics(t.Context(), project, id)
			s.must(err)
			time.Sleep(time.Second)
		}
		s.wantState(id, model.Paused)
	})
}

func TestUseNeverOutlastsTheMaximumLifetime(t *testing.T) {
	run(t, func(t *testing.T, s server) {
		limited := pausesWhenIdle
		limited.Trust.EndsBy = time.Now().Add(3 * time.Minute)
		for _, c := range []struct {
			settings model.Settings
			life     time.Duration
		}{{limited, 3 * time.Minute}, {pausesWhenIdle, 10 * time.Minute}} {
			id := s.createWithWork(c.settings)
			_, end := s.openRequest(id)
			time.Sleep(c.life - time.Second)
			s.wantState(id, model.Running)
			time.Sleep(2 * time.Second)
			s.wantEvents(id, "created", "expired")
			end()
		}
	}, func(config *lifecycle.Config) { config.MaxLifetime = 10 * time.Minute })
}

func TestAShorterTimeoutHoldsUntilTheNextUse(t *testing.T) {
	run(t, func(t *testing.T, s server) {
		left, used := s.createWithWork(pausesWhenIdle), s.createWithWork(pausesWhenIdle)
		time.Sleep(time.Second)
		for _, id := range []string{left, used} {
			s.must(s.Manager.SetTimeout(t.Context(), project, id, 10*time.Second))
		}
		time.Sleep(9 * time.Second)
		s.must(s.request(used))
		time.Sleep(2 * time.Second)
		s.wantState(left, "")
		s.wantState(used, model.Running)
	})
}

func TestAnIdlePauseThatFailsKeepsTheProcesses(t *testing.T) {
	run(t, func(t *testing.T, s server) {
		id := s.createWithWork(pausesWhenIdle)
		s.Fake.FailOnce(fake.SaveMemory, errInjected)
		time.Sleep(idleTimeout + 30*time.Second)
		s.wantWork(id, "work")
		time.Sleep(idleTimeout)
		s.wantEvents(id, "created", "pause_failed", "paused")
	})
}

func TestAnIdleTimeoutThatPassesWhileTheServerIsDownKillsNothing(t *testing.T) {
	run(t, func(t *testing.T, s server) {
		for _, stop := range []func(){s.Stop, s.Abort} {
			id := s.createWithWork(pausesWhenIdle)
			stop()
			time.Sleep(time.Hour)
			s.Start()
			time.Sleep(idleTimeout + time.Second)
			s.wantState(id, model.Paused)
			s.must(s.request(id))
			s.wantWork(id, "work")
			s.must(s.Manager.Kill(t.Context(), project, id))
		}
	})
}

func TestAnIdleTimeoutThatCannotWorkIsRefusedUnlessItIsTheProfiles(t *testing.T) {
	run(t, func(t *testing.T, s server) {
		for name, change := range map[string]func(*sandbox.CreateRequest){
			"short":      func(r *sandbox.CreateRequest) { r.Settings.IdleTimeout = time.Second - 1 },
			"long":       func(r *sandbox.CreateRequest) { r.Settings.IdleTimeout = 24 * time.Hour },
			"container":  func(r *sandbox.CreateRequest) { r.Source.Spec.Runtime = model.Container },
			"files only": func(r *sandbox.CreateRequest) { r.Settings.AutoPause, r.Settings.AutoPauseFilesOnly = true, true },
		} {
			request := sandbox.CreateRequest{Project: project, Source: s.Source, Settings: pausesWhenIdle}
			change(&request)
			if _, err := s.Manager.Create(t.Context(), request); !apierr.Is(err, apierr.Invalid) {
				t.Errorf("%s: got %v", name, err)
			}
		}
		request := sandbox.CreateRequest{Project: project, Source: s.Source, Settings: pausesWhenIdle, IdleTimeoutByProfile: true}
		request.Source.Spec.Runtime = model.Container
		created, err := s.Manager.Create(t.Context(), request)
		if err != nil || created.Settings.IdleTimeout != 0 || created.Settings.AutoResume {
			t.Errorf("got %+v and %v", created.Settings, err)
		}
	})
}
