package pool_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"cubby/internal/host/pool"
	"cubby/internal/host/runtime/fake"
	"cubby/internal/model"
	"cubby/internal/service/sandbox"
	"cubby/internal/service/sandbox/lifecycle"
	"cubby/internal/service/servicetest"
	"cubby/internal/storage/snapstore"
)

const cores = 4

var errInjected = errors.New("an injected failure")

func run(t *testing.T, test func(*testing.T, *servicetest.Server)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		test(t, servicetest.New(t, func(config *lifecycle.Config) {
			config.PoolLimits = pool.Limits{Cores: cores, MemoryPercent: 10, MaxSteadySize: 2}
			config.StandbyTime = time.Minute
		}))
	})
}

func create(s *servicetest.Server) error {
	request := sandbox.CreateRequest{Project: servicetest.Project, Source: s.Source, Fresh: true}
	_, err := s.Manager.Create(context.Background(), request)
	return err
}

func wantReady(t *testing.T, s *servicetest.Server, want int) model.PoolCount {
	t.Helper()
	counts := s.Pools.Counts()
	if len(counts) != 1 || counts[0].Ready != want {
		t.Fatalf("the pools are %+v, want one with %d ready", counts, want)
	}
	return counts[0]
}

func TestAPoolServesCreatesAndRefills(t *testing.T) {
	run(t, func(t *testing.T, s *servicetest.Server) {
		for _, name := range []string{model.GVisor, model.Container} {
			s.Source.Spec.Runtime = name
			s.Pools.SetSize(s.Source, 2)
			time.Sleep(time.Second)
			wantReady(t, s, 2)

			began := time.Now()
			box := s.Create(model.Settings{Env: map[string]string{"OWNER": "me"}})
			if on := s.Machine(box.ID); time.Since(began) >= fake.Latency || on.Env()["OWNER"] != "me" || on.Network().Offline {
				t.Errorf("%s: it took %s, and has %v and %+v", name, time.Since(began), on.Env(), on.Network())
			}
			time.Sleep(time.Second)
			if count := wantReady(t, s, 2); count.Hits != 1 || count.Misses != 0 {
				t.Errorf("%s: %+v", name, count)
			}
			s.Pools.Drop(s.Source.BuildID)
			time.Sleep(time.Second)
		}
	})
}

func TestAPoolFollowsDemand(t *testing.T) {
	run(t, func(t *testing.T, s *servicetest.Server) {
		for _, want := range []int{0, 1, 2, 2} {
			s.Create(model.Settings{Lifetime: time.Minute})
			time.Sleep(time.Second)
			wantReady(t, s, want)
		}
		time.Sleep(6 * time.Minute)
		if len(s.Pools.Counts()) > 0 || len(s.Fake.Machines()) > 0 {
			t.Errorf("%+v and %d machines are left", s.Pools.Counts(), len(s.Fake.Machines()))
		}
	})
}

func TestADeadPooledMachineFailsNoCreate(t *testing.T) {
	run(t, func(t *testing.T, s *servicetest.Server) {
		s.Pools.SetSize(s.Source, 1)
		time.Sleep(time.Second)
		dead := s.Fake.Machines()[0]
		dead.Kill("its kernel panicked")
		if box := s.Create(model.Settings{}); box.MachineID == dead.ID || s.Fake.Machine(dead.ID) != nil {
			t.Error("the dead machine is still there")
		}
	})
}

func TestAFailingRefillBacksOffAndRecovers(t *testing.T) {
	run(t, func(t *testing.T, s *servicetest.Server) {
		stop := s.Fake.Fail(fake.Boot, errInjected)
		s.Pools.SetSize(s.Source, 1)
		// The delays are 1, 2, 4, 8, 16, 32 and 64 seconds, less up to a quarter.
		time.Sleep(80 * time.Second)
		count := wantReady(t, s, 0)
		if attempts := s.Fake.Calls(fake.Boot); attempts != 7 || count.Error == "" || !count.RetryAt.After(time.Now()) {
			t.Fatalf("after %d attempts: %+v", attempts, count)
		}
		stop()
		time.Sleep(time.Until(count.RetryAt) + time.Second)
		if count := wantReady(t, s, 1); count.Error != "" {
			t.Errorf("the pool still reports %q", count.Error)
		}
	})
}

func TestAPoolFillsSoonAfterALongShortage(t *testing.T) {
	run(t, func(t *testing.T, s *servicetest.Server) {
		s.SetFreeMemory(0)
		s.Pools.SetSize(s.Source, 1)
		time.Sleep(10 * time.Minute)
		wantReady(t, s, 0)
		s.SetTotalMemory(64 << 30)
		s.SetFreeMemory(32 << 30)
		time.Sleep(11 * time.Second)
		wantReady(t, s, 1)
	})
}

// damageWarmSnapshots overwrites the memory of every warm snapshot.
func damageWarmSnapshots(t *testing.T, s *servicetest.Server) {
	files, err := filepath.Glob(filepath.Join(s.Dir, snapstore.SnapshotsDir, "cache-*", "memory", "*"))
	for _, file := range files {
		err = errors.Join(err, os.WriteFile(file, []byte("damaged"), 0o600))
	}
	if err != nil || len(files) == 0 {
		t.Errorf("cannot damage %v: %v", files, err)
	}
}

func TestADamagedWarmSnapshotIsTakenAgain(t *testing.T) {
	run(t, func(t *testing.T, s *servicetest.Server) {
		err := errors.Join(create(s), create(s))
		if boots := s.Fake.Calls(fake.Boot); err != nil || boots != 1 {
			t.Fatalf("got %v after %d boots", err, boots)
		}
		damageWarmSnapshots(t, s)
		err = create(s)
		if boots := s.Fake.Calls(fake.Boot); err != nil || boots != 2 {
			t.Errorf("got %v after %d boots", err, boots)
		}
	})
}

// damageRetakes damages the next count warm snapshots that are restored, after their check has begun.
func damageRetakes(t *testing.T, s *servicetest.Server, count int) {
	s.Fake.Intercept(fake.Restore, func(context.Context, *fake.Machine) error {
		if count == 0 {
			return nil
		}
		count--
		damageWarmSnapshots(t, s)
		return errInjected
	})
}

func TestAWarmSnapshotIsTakenAgainIfTheRetakeIsDamagedToo(t *testing.T) {
	run(t, func(t *testing.T, s *servicetest.Server) {
		damageRetakes(t, s, 3)
		err := create(s)
		if boots := s.Fake.Calls(fake.Boot); err != nil || boots != 4 {
			t.Errorf("got %v after %d boots", err, boots)
		}
	})
}

func TestRetakesAreBounded(t *testing.T) {
	run(t, func(t *testing.T, s *servicetest.Server) {
		damageRetakes(t, s, 100)
		err := create(s)
		if boots := s.Fake.Calls(fake.Boot); err == nil || boots != 5 {
			t.Errorf("got %v after %d boots", err, boots)
		}
	})
}

func TestAnUndamagedWarmSnapshotThatFailsIsTakenAgainOnlyOnce(t *testing.T) {
	run(t, func(t *testing.T, s *servicetest.Server) {
		s.Fake.Fail(fake.Restore, errInjected)
		err := create(s)
		if boots := s.Fake.Calls(fake.Boot); !errors.Is(err, errInjected) || boots != 2 {
			t.Errorf("got %v after %d boots", err, boots)
		}
	})
}
