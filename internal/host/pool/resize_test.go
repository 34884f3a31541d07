package pool_test

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"cubby/internal/host/capacity"
	"cubby/internal/host/runtime/fake"
	"cubby/internal/model"
	"cubby/internal/service/sandbox"
	"cubby/internal/service/servicetest"
	"cubby/internal/storage/artifact"
)

func TestAPoolShrinksToItsMinimumWhenDemandFalls(t *testing.T) {
	run(t, func(t *testing.T, s *servicetest.Server) {
		s.Pools.SetMinimum(s.Source, 2)
		grow(t, s, 10)
		wantReady(t, s, 10)
		time.Sleep(3 * time.Minute)
		grow(t, s, 5)
		for _, want := range []int{5, 2} {
			time.Sleep(3 * time.Minute)
			wantReady(t, s, want)
		}
	})
}

func TestAFixedSizeIgnoresBursts(t *testing.T) {
	run(t, func(t *testing.T, s *servicetest.Server) {
		for _, size := range []int{3, 0} {
			s.Pools.SetSize(s.Source, size)
			grow(t, s, 10)
			wantReady(t, s, size)
		}
	})
}

func TestAPoolStaysWithinItsShareAndShrinksWhenMemoryFalls(t *testing.T) {
	run(t, func(t *testing.T, s *servicetest.Server) {
		// A tenth of this is twelve machines of 32 MB.
		const total = 4 << 30
		s.SetTotalMemory(total)
		s.Pools.SetMinimum(s.Source, 1)
		time.Sleep(time.Minute)
		grow(t, s, 30)
		wantReady(t, s, 1+12)

		// The host is not short of memory yet, so nothing is evicted.
		s.SetFreeMemory(capacity.WatermarksOf(total).Low * 2)
		time.Sleep(time.Minute)
		count, restores := s.Pools.Counts()[0], s.Fake.Calls(fake.Restore)
		if count.Ready > 6 || count.Ready < count.Target || count.Error != "" {
			t.Errorf("got %+v", count)
		}
		time.Sleep(time.Minute)
		if wantReady(t, s, count.Ready); s.Fake.Calls(fake.Restore) != restores {
			t.Error("the pool keeps removing machines and starting others")
		}
		s.SetFreeMemory(3 << 30)
		time.Sleep(time.Minute)
		wantReady(t, s, 1+12)
	})
}

func TestLargeMachinesCountForWhatTheyTake(t *testing.T) {
	run(t, func(t *testing.T, s *servicetest.Server) {
		s.Fake.Intercept(fake.Init, func(_ context.Context, m *fake.Machine) error {
			m.SetMemoryUse(400 << 20)
			return nil
		})
		grow(t, s, 10)
		if count := s.Pools.Counts()[0]; count.Target != 4 || count.Ready > 5 {
			t.Errorf("a tenth of 16 GB gave %+v", count)
		}
	})
}

func TestASnapshotsProcessesWaitFrozenAndOffline(t *testing.T) {
	run(t, func(t *testing.T, s *servicetest.Server) {
		useSnapshot(t, s, false)
		grow(t, s, 3)
		hits := wantReady(t, s, 3).Hits
		for _, m := range s.Fake.Machines() {
			if !m.IsHalted() || m.Network() != nil {
				t.Errorf("a pooled machine runs, or has the network %+v", m.Network())
			}
		}
		on := s.Machine(s.Create(model.Settings{Env: map[string]string{"OWNER": "me"}}).ID)
		if on.IsHalted() || on.Memory() != "saved" || on.Env()["OWNER"] != "me" || s.Pools.Counts()[0].Hits != hits+1 {
			t.Errorf("got the memory %q and %v, from %+v", on.Memory(), on.Env(), s.Pools.Counts())
		}
	})
}

func TestASnapshotThatNeedsItsOwnerIsNotPooled(t *testing.T) {
	run(t, func(t *testing.T, s *servicetest.Server) {
		service, hadVolumes, hasVolumes := s.Source, s.Source, s.Source
		service.Spec.Snapshot, service.Spec.StartCmd = model.Snapshot{ID: "files"}, "serve"
		hadVolumes.Spec.Snapshot = model.Snapshot{ID: "memory", Binary: "b", Volumes: true}
		hasVolumes.Spec.Snapshot = model.Snapshot{ID: "memory", Binary: "b"}
		for _, record := range []model.Sandbox{
			{Source: service}, {Source: hadVolumes},
			{Source: hasVolumes, Settings: model.Settings{Volumes: make([]model.VolumeMount, 1)}},
		} {
			if s.Pools.Take(t.Context(), record) != nil || len(s.Pools.Counts()) > 0 {
				t.Errorf("%+v has the pools %+v", record.Spec, s.Pools.Counts())
			}
		}
	})
}

func TestAPoolDoesNotHideDamageToItsSnapshot(t *testing.T) {
	run(t, func(t *testing.T, s *servicetest.Server) {
		build := useSnapshot(t, s, false)
		grow(t, s, 2)
		wantReady(t, s, 2)
		must(t, os.WriteFile(filepath.Join(s.Snapshots.MemoryPath(build.Spec.Snapshot.ID), "state"), []byte("damaged"), 0o600))
		_, err := s.Manager.Create(t.Context(), sandbox.CreateRequest{Project: servicetest.Project, Source: s.Source})
		if !artifact.IsDamage(err) {
			t.Errorf("got %v", err)
		}
	})
}

func TestAPoolDoesNotKeepADeletedSnapshot(t *testing.T) {
	run(t, func(t *testing.T, s *servicetest.Server) {
		build := useSnapshot(t, s, false)
		grow(t, s, 3)
		wantReady(t, s, 3)
		must(t, s.DB.DeleteTemplate(t.Context(), build.Template))
		s.Artifacts.CollectSoon()
		time.Sleep(15 * time.Second)
		if s.Snapshots.Has(build.Spec.Snapshot.ID) || len(s.Pools.Counts()) > 0 || len(s.Fake.Machines()) > 0 {
			t.Errorf("%+v and %d machines are left", s.Pools.Counts(), len(s.Fake.Machines()))
		}
	})
}
