package sandbox_test

import (
	"syscall"
	"testing"
	"time"

	"cubby/internal/host/runtime/fake"
	"cubby/internal/model"
	"cubby/internal/service/sandbox/lifecycle"
)

func TestAnAutoPauseKeepsTheFilesIfTheMemoryCannotBeSaved(t *testing.T) {
	run(t, func(t *testing.T, s server) {
		id := s.createWithWork(model.Settings{Lifetime: time.Minute, AutoPause: true})
		s.Fake.Fail(fake.SaveMemory, errInjected)
		time.Sleep(time.Minute)
		settle()
		s.wantEvents(id, "created", "pause_failed", "paused")
		s.must(s.connect(id))
		s.wantWork(id, "")
	})
}

func TestAnAutoPauseWaitsOutAFullDiskUntilTheMaximumLifetime(t *testing.T) {
	run(t, func(t *testing.T, s server) {
		settings := model.Settings{Lifetime: time.Minute, AutoPause: true}
		for _, c := range []struct {
			fullFor time.Duration
			memory  string
		}{{fullFor: 75 * time.Second, memory: "work"}, {fullFor: 3 * time.Minute}} {
			id := s.createWithWork(settings)
			freeDisk := s.Fake.Fail(fake.SaveMemory, syscall.ENOSPC)
			time.Sleep(c.fullFor)
			freeDisk()
			time.Sleep(10 * time.Second)
			s.wantState(id, model.Paused)
			s.must(s.connect(id))
			s.wantWork(id, c.memory)
			s.must(s.Manager.Kill(t.Context(), project, id))
		}
	}, func(config *lifecycle.Config) {
		config.DefaultLifetime, config.MaxLifetime = time.Minute, 2*time.Minute
	})
}

func TestASandboxThatCannotBeSavedAtAStopIsLeftForTheNextServer(t *testing.T) {
	run(t, func(t *testing.T, s server) {
		id := s.createWithWork(model.Settings{})
		before := s.Machine(id)
		s.Fake.Fail(fake.SaveMemory, errInjected)
		s.Fake.Fail(fake.SaveFiles, errInjected)
		s.Restart()
		s.wantWork(id, "work")
		s.must(s.request(id))
		if s.Machine(id) != before {
			t.Error("the sandbox has another machine")
		}
	})
}

func TestDeadlinesThatPassWhileTheServerIsDownAreHonored(t *testing.T) {
	run(t, func(t *testing.T, s server) {
		for _, stop := range []func(){s.Stop, s.Abort} {
			killed := s.createWithWork(model.Settings{Lifetime: time.Minute})
			paused := s.createWithWork(model.Settings{Lifetime: time.Minute, AutoPause: true})
			stop()
			time.Sleep(time.Hour)
			s.Start()
			settle()
			s.wantState(killed, "")
			s.wantState(paused, model.Paused)
			s.must(s.connect(paused))
			s.wantWork(paused, "work")
		}
	})
}

func TestASuspendedSandboxWaitsForRoomAfterARestart(t *testing.T) {
	run(t, func(t *testing.T, s server) {
		id := s.createWithWork(model.Settings{})
		s.Stop()
		s.SetFreeMemory(watermarks.Critical)
		s.Start()
		time.Sleep(time.Minute)
		s.wantState(id, model.Suspended)
		s.SetFreeMemory(8 * gigabyte)
		time.Sleep(3 * time.Second)
		s.wantWork(id, "work")
		s.wantEvents(id, "created", "suspended", "resume_failed", "resumed")
	})
}

func TestASuspendedSandboxIsLeftPausedOnlyIfItsRestoreFailsTwice(t *testing.T) {
	run(t, func(t *testing.T, s server) {
		id := s.createWithWork(model.Settings{})
		stateAfterRestart := func() model.State {
			s.Restart()
			time.Sleep(time.Second)
			record, err := s.Manager.Get(t.Context(), project, id)
			s.must(err)
			return record.State
		}
		s.Fake.FailOnce(fake.Restore, errInjected)
		if state := stateAfterRestart(); state != model.Running {
			t.Fatalf("after one failure it is %s", state)
		}
		s.wantWork(id, "work")

		s.Fake.Fail(fake.Restore, errInjected)
		if state := stateAfterRestart(); state != model.Paused {
			t.Fatalf("with a restore that always fails it is %s", state)
		}
	})
}
