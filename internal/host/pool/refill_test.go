package pool_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"cubby/internal/host/capacity"
	"cubby/internal/host/runtime/fake"
	"cubby/internal/model"
	"cubby/internal/proto/controlpb/controlpbconnect"
	"cubby/internal/service/sandbox"
	"cubby/internal/service/servicetest"
	"cubby/internal/util/ids"
	"cubby/internal/util/wait"
)

// restoreTime is what a restore takes after slowRestores.
const restoreTime = 80 * time.Millisecond

// slowRestores returns the most restores that have run at once.
func slowRestores(s *servicetest.Server) (peak func() int) {
	var mu sync.Mutex
	var running, most int
	count := func(change int) int {
		mu.Lock()
		defer mu.Unlock()
		running += change
		most = max(most, running)
		return most
	}
	s.Fake.Intercept(fake.Restore, func(ctx context.Context, _ *fake.Machine) error {
		count(1)
		defer count(-1)
		return wait.For(ctx, restoreTime)
	})
	return func() int { return count(0) }
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Error(err)
	}
}

// live creates a sandbox and kills it, and returns how long the create took.
func live(t *testing.T, s *servicetest.Server) time.Duration {
	began := time.Now()
	box, err := s.Manager.Create(t.Context(), sandbox.CreateRequest{Project: servicetest.Project, Source: s.Source})
	took := time.Since(began)
	time.Sleep(10 * time.Millisecond)
	must(t, errors.Join(err, s.Manager.Kill(t.Context(), box.Project, box.ID)))
	return took
}

func atOnce(t *testing.T, s *servicetest.Server, creates int) {
	var all sync.WaitGroup
	for range creates {
		all.Go(func() { live(t, s) })
	}
	all.Wait()
}

func backToBack(t *testing.T, s *servicetest.Server, creates int) {
	for range creates {
		live(t, s)
	}
}

var patterns = map[string]func(*testing.T, *servicetest.Server, int){"at once": atOnce, "back to back": backToBack}

// useSnapshot makes a snapshot the source of the creates that follow.
func useSnapshot(t *testing.T, s *servicetest.Server, filesOnly bool) model.Build {
	box, err := s.Manager.Create(t.Context(), sandbox.CreateRequest{Project: servicetest.Project, Source: s.Source, Fresh: true})
	must(t, err)
	s.Machine(box.ID).SetMemory("saved")
	s.Machine(box.ID).WriteFile("/saved", "saved")
	request := sandbox.SnapshotRequest{BuildID: ids.New(), Tag: "default", TemplateID: ids.New(), Name: "saved"}
	request.FilesOnly = filesOnly
	build, err := s.Manager.Snapshot(t.Context(), box.Project, box.ID, request)
	must(t, errors.Join(err, s.Manager.Kill(t.Context(), box.Project, box.ID)))
	s.Source = build.Source()
	return build
}

// grow sends two bursts, and gives the pool time to follow.
func grow(t *testing.T, s *servicetest.Server, creates int) {
	for range 2 {
		atOnce(t, s, creates)
		time.Sleep(6 * time.Second)
	}
}

func TestBurstsAreServedFromThePoolAfterTheFirstTwo(t *testing.T) {
	for kind, prepare := range map[string]func(*testing.T, *servicetest.Server){
		"built in":  func(_ *testing.T, s *servicetest.Server) { s.Pools.SetMinimum(s.Source, 2) },
		"template":  func(*testing.T, *servicetest.Server) {},
		"container": func(_ *testing.T, s *servicetest.Server) { s.Source.Spec.Runtime = model.Container },
		"memory":    func(t *testing.T, s *servicetest.Server) { useSnapshot(t, s, false) },
		"files":     func(t *testing.T, s *servicetest.Server) { useSnapshot(t, s, true) },
	} {
		for name, burst := range patterns {
			t.Run(kind+", "+name, func(t *testing.T) {
				run(t, func(t *testing.T, s *servicetest.Server) {
					prepare(t, s)
					slowRestores(s)
					var misses int64
					for round := range 5 {
						time.Sleep(6 * time.Second)
						if round == 2 {
							misses = wantReady(t, s, 10).Misses
						}
						burst(t, s, 10)
					}
					time.Sleep(6 * time.Second)
					if count := wantReady(t, s, 10); count.Misses != misses {
						t.Errorf("%d misses became %d", misses, count.Misses)
					}
				})
			})
		}
	}
}

func TestALongRunStartsNoMachineThatItDoesNotUse(t *testing.T) {
	for name, creates := range patterns {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, s *servicetest.Server) {
				slowRestores(s)
				s.Pools.SetMinimum(s.Source, 2)
				time.Sleep(time.Second)
				const warmUp = fake.Op(controlpbconnect.ControlWarmProcedure)
				restores, warmUps := s.Fake.Calls(fake.Restore), s.Fake.Calls(warmUp)
				creates(t, s, 100)
				time.Sleep(time.Minute)
				wantReady(t, s, 2)
				restores, warmUps = s.Fake.Calls(fake.Restore)-restores, s.Fake.Calls(warmUp)-warmUps
				if restores != 100 || warmUps > 2 {
					t.Errorf("there were %d restores and %d warm-ups", restores, warmUps)
				}
			})
		})
	}
}

func TestARunOfCreatesGainsFromIdleCores(t *testing.T) {
	run(t, func(t *testing.T, s *servicetest.Server) {
		slowRestores(s)
		s.Pools.SetMinimum(s.Source, 2)
		time.Sleep(time.Second)
		var total time.Duration
		for range 50 {
			total += live(t, s)
		}
		if mean := total / 50; mean > restoreTime/2 {
			t.Errorf("a create took %s of the fake clock", mean)
		}
	})
}

func TestRefillsUseEveryCoreThatClientsLeaveIdle(t *testing.T) {
	run(t, func(t *testing.T, s *servicetest.Server) {
		must(t, s.Warmer.Warm(t.Context(), s.Source, nil))
		peak, release := slowRestores(s), s.Fake.Block(fake.Boot)
		// Two is the fewest starts that any host runs at once.
		var clients sync.WaitGroup
		request := sandbox.CreateRequest{Project: servicetest.Project, Source: s.Source, Fresh: true}
		request.Source.Spec.Runtime = model.Container
		for range 2 {
			clients.Go(func() { _, _ = s.Manager.Create(t.Context(), request) })
		}
		time.Sleep(time.Second)
		s.Pools.SetSize(s.Source, 10)
		time.Sleep(time.Second)
		if wantReady(t, s, 10); peak() != cores-2 {
			t.Errorf("beside two clients, %d refills ran at once", peak())
		}
		release()
		clients.Wait()
		s.Pools.SetSize(s.Source, 20)
		time.Sleep(time.Second)
		if wantReady(t, s, 20); peak() != cores {
			t.Errorf("%d refills ran at once", peak())
		}
	})
}

// starveARefill leaves a pool of one with a refill that gets no CPU.
func starveARefill(t *testing.T, s *servicetest.Server) {
	must(t, s.Warmer.Warm(t.Context(), s.Source, nil))
	s.Fake.SetSaturated(true)
	s.Pools.SetSize(s.Source, 1)
	time.Sleep(500 * time.Millisecond)
	wantReady(t, s, 0)
}

func TestACreateTakesOverARefillAtTheNormalWeight(t *testing.T) {
	run(t, func(t *testing.T, s *servicetest.Server) {
		starveARefill(t, s)
		began := time.Now()
		on := s.Machine(s.Create(model.Settings{Env: map[string]string{"OWNER": "me"}}).ID)
		if !on.Options.Background || on.Env()["OWNER"] != "me" || on.Network().Offline {
			t.Errorf("it got %+v, with %v", on.Options, on.Env())
		}
		if restores := s.Fake.Calls(fake.Restore); restores != 1 || time.Since(began) > fake.Latency {
			t.Errorf("it took %d restores and %s", restores, time.Since(began))
		}
	})
}

func TestACreateOutlivesTheRefillThatItTookOver(t *testing.T) {
	run(t, func(t *testing.T, s *servicetest.Server) {
		s.Source.Spec.Runtime = model.Container
		starveARefill(t, s)
		s.Fake.FailOnce(fake.Boot, errInjected)
		if on := s.Machine(s.Create(model.Settings{}).ID); on.Options.Background {
			t.Errorf("it got %+v", on.Options)
		}
	})
}

func TestACreateThatGivesUpEndsItsRefill(t *testing.T) {
	run(t, func(t *testing.T, s *servicetest.Server) {
		starveARefill(t, s)
		release := s.Fake.Block(fake.Restore)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if m := s.Pools.Take(ctx, model.Sandbox{Source: s.Source}); m != nil {
			t.Error("it got a machine")
		}
		release()
		time.Sleep(5 * time.Second)
		if count := wantReady(t, s, 1); count.Error != "" || len(s.Fake.Machines()) != 1 {
			t.Errorf("got %+v, and %d machines", count, len(s.Fake.Machines()))
		}
	})
}

func TestARefillDoesNotCrawlOnABusyHost(t *testing.T) {
	run(t, func(t *testing.T, s *servicetest.Server) {
		starveARefill(t, s)
		time.Sleep(2 * time.Second)
		wantReady(t, s, 1)
	})
}

func TestASlowServiceHoldsUpNoOtherPool(t *testing.T) {
	run(t, func(t *testing.T, s *servicetest.Server) {
		must(t, s.Warmer.Warm(t.Context(), s.Source, nil))
		s.Fake.Block(fake.Boot)
		slow := s.Source
		slow.Spec.Runtime = model.Container
		boots := s.Fake.Calls(fake.Boot)
		s.Pools.SetSize(slow, 20)
		time.Sleep(time.Second)
		s.Pools.SetSize(s.Source, 3)
		time.Sleep(30 * time.Second)
		if counts := s.Pools.Counts(); counts[1].Ready != 3 || s.Fake.Calls(fake.Boot)-boots != cores {
			t.Errorf("got %+v after %d boots", counts, s.Fake.Calls(fake.Boot)-boots)
		}
	})
}

func TestARefillGivesItsRoomToAClient(t *testing.T) {
	run(t, func(t *testing.T, s *servicetest.Server) {
		starveARefill(t, s)
		began := time.Now()
		if !s.Host.EvictIdle() || time.Since(began) > fake.Latency {
			t.Errorf("no refill was evicted, or it took %s", time.Since(began))
		}
		if room, _ := s.Capacity.Room(); room.Committed.Memory != 0 {
			t.Errorf("it still holds %+v", room.Committed)
		}
	})
}

func TestPooledMachinesGoBeforeThoseOnStandby(t *testing.T) {
	run(t, func(t *testing.T, s *servicetest.Server) {
		s.Pools.SetSize(s.Source, 1)
		box := s.Create(model.Settings{})
		must(t, s.Manager.Pause(t.Context(), box.Project, box.ID, sandbox.PauseRequest{}))
		time.Sleep(time.Second)
		wantReady(t, s, 1)
		s.SetFreeMemory(capacity.WatermarksOf(servicetest.TotalMemory).Low - 1)
		time.Sleep(2 * time.Second)
		if wantReady(t, s, 0); s.Fake.Machine(box.MachineID) == nil {
			t.Error("the machine on standby is gone")
		}
	})
}
