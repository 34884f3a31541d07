package sandbox_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"connectrpc.com/connect"

	"cubby/internal/host/agentclient"
	"cubby/internal/host/runtime/fake"
	"cubby/internal/model"
	"cubby/internal/service/sandbox"
	"cubby/internal/service/sandbox/lifecycle"
	"cubby/internal/util/apierr"
)

const (
	sleepAfter = 10 * time.Second
	// untilAsleep allows for a question that was just answered with no, and for the periodic sample.
	untilAsleep = 2*sleepAfter + 6*time.Second
)

var forAnHour = model.Settings{Lifetime: time.Hour}

func withSleep(config *lifecycle.Config) { config.SleepAfter = sleepAfter }

func (s server) wantAsleep(id string, want bool) {
	s.t.Helper()
	if record := s.Record(id); record.Asleep != want || !s.Manager.IsRunning(id) {
		s.t.Fatalf("the sandbox is %q, asleep: %v; its log has %v", record.State, record.Asleep, s.Events(id))
	}
}

func (s server) createAsleep(settings model.Settings) string {
	s.t.Helper()
	id := s.createWithWork(settings)
	time.Sleep(untilAsleep)
	s.wantAsleep(id, true)
	return id
}

func (s server) latestSample(id string) sandbox.Sample {
	s.t.Helper()
	samples, err := s.Manager.Metrics(s.t.Context(), project, id)
	s.must(err)
	return samples[len(samples)-1]
}

// openRequest starts a request that lasts until end is called.
func (s server) openRequest(id string) (_ *agentclient.Client, end func()) {
	s.t.Helper()
	ctx, cancel := context.WithCancel(s.t.Context())
	agent, err := s.Manager.Agent(ctx, s.Record(id))
	s.must(err)
	return agent, cancel
}

func TestAnIdleSandboxSleepsAndARequestWakesIt(t *testing.T) {
	run(t, func(t *testing.T, s server) {
		id := s.createWithWork(forAnHour)
		deadline := s.Record(id).EndAt
		time.Sleep(sleepAfter - time.Second)
		s.wantAsleep(id, false)
		time.Sleep(30 * time.Minute)
		s.wantAsleep(id, true)
		s.wantMachines(0)
		room, _ := s.Capacity.Room()
		held, _ := s.DB.QuotaUsage(t.Context(), project)
		if room.Committed.Memory != 0 || held.Sandboxes != 1 {
			t.Errorf("asleep, it holds %+v of the host and %+v of the quota", room.Committed, held)
		}

		var requests sync.WaitGroup
		for range 5 {
			requests.Go(func() {
				if err := s.request(id); err != nil {
					t.Error(err)
				}
			})
		}
		requests.Wait()
		s.wantWork(id, "work")
		s.wantEvents(id, "created", "slept", "resumed")
		if got := s.Record(id); !got.EndAt.Equal(deadline) || got.Reboots != 0 {
			t.Errorf("its deadline was %s, and it is now %+v", deadline, got)
		}
	}, withSleep)
}

func TestWhatKeepsASandboxAwake(t *testing.T) {
	for name, begin := range map[string]func(s server, id string) (end func()){
		"a process": func(s server, id string) func() {
			s.Machine(id).SetDaemon(true)
			return func() { s.Machine(id).SetDaemon(false) }
		},
		"an open request": func(s server, id string) func() {
			_, end := s.openRequest(id)
			return end
		},
		"much memory": func(s server, id string) func() {
			s.Machine(id).SetMemoryUse(gigabyte)
			return func() { s.Machine(id).SetMemoryUse(fake.IdleMemory) }
		},
		"a disk that is nearly full": func(s server, _ string) func() {
			s.SetFreeDisk(gigabyte)
			return func() { s.SetFreeDisk(100 * gigabyte) }
		},
		"an agent that does not answer": func(s server, _ string) func() { return s.Fake.Block(fake.Idle) },
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, s server) {
				id := s.createWithWork(forAnHour)
				end := begin(s, id)
				time.Sleep(2 * untilAsleep)
				s.wantEvents(id, "created")
				end()
				time.Sleep(untilAsleep)
				s.wantAsleep(id, true)
			}, withSleep)
		})
	}
}

func TestASandboxThatWouldNotWakeAsItWasNeverSleeps(t *testing.T) {
	run(t, func(t *testing.T, s server) {
		filesOnly := s.createWithWork(model.Settings{AutoPause: true, AutoPauseFilesOnly: true})
		s.Source.Spec.Runtime = model.Container
		container := s.createWithWork(model.Settings{})
		time.Sleep(2 * untilAsleep)
		s.wantEvents(filesOnly, "created")
		s.wantEvents(container, "created")
	}, withSleep)
}

func TestAnAgentThatLacksTheQuestionIsAskedOnce(t *testing.T) {
	run(t, func(t *testing.T, s server) {
		s.Fake.Fail(fake.Idle, connect.NewError(connect.CodeUnimplemented, errors.ErrUnsupported))
		id := s.createWithWork(model.Settings{})
		time.Sleep(3 * untilAsleep)
		s.wantAsleep(id, false)
		if asked := s.Fake.Calls(fake.Idle); asked != 1 {
			t.Errorf("it was asked %d times", asked)
		}
	}, withSleep)
}

func TestARequestAfterTheAgentsAnswerCancelsTheSleep(t *testing.T) {
	run(t, func(t *testing.T, s server) {
		id := s.createWithWork(model.Settings{})
		s.Fake.Intercept(fake.Idle, func(context.Context, *fake.Machine) error { return s.request(id) })
		time.Sleep(2 * untilAsleep)
		s.wantEvents(id, "created")
		if s.Fake.Calls(fake.Idle) == 0 {
			t.Error("the agent was never asked")
		}
	}, withSleep)
}

func TestARequestDuringTheSaveWaitsAndWakesTheSandbox(t *testing.T) {
	run(t, func(t *testing.T, s server) {
		id := s.createWithWork(model.Settings{})
		finishSave := s.Fake.Block(fake.SaveMemory)
		time.Sleep(untilAsleep)
		time.AfterFunc(time.Second, finishSave)
		s.must(s.request(id))
		s.wantWork(id, "work")
		s.wantEvents(id, "created", "slept", "resumed")
	}, withSleep)
}

func TestAFailedSleepLosesNothingAndIsNotSoonRepeated(t *testing.T) {
	run(t, func(t *testing.T, s server) {
		id := s.createWithWork(forAnHour)
		before, mend := s.Fake.Calls(fake.SaveMemory), s.Fake.Fail(fake.SaveMemory, errInjected)
		time.Sleep(4 * time.Minute)
		s.wantWork(id, "work")
		s.wantEvents(id, "created")
		if saves := s.Fake.Calls(fake.SaveMemory) - before; saves != 1 {
			t.Errorf("there were %d saves", saves)
		}
		mend()
		time.Sleep(2 * time.Minute)
		s.wantAsleep(id, true)
	}, withSleep)
}

func TestLookingAtASandboxLeavesItAsleep(t *testing.T) {
	run(t, func(t *testing.T, s server) {
		id, ctx := s.createAsleep(forAnHour), t.Context()
		s.must(s.connect(id))
		s.must(s.Manager.SetTimeout(ctx, project, id, time.Hour))
		s.must(s.Manager.ResumeSuspended(ctx, project, id))
		samples, err := s.Manager.Metrics(ctx, project, id)
		s.must(err)
		if len(samples) < 2 || time.Since(samples[len(samples)-1].At) > time.Second || samples[len(samples)-1].Memory == 0 {
			t.Errorf("its samples are %+v", samples)
		}
		s.Restart()
		s.Crash()
		time.Sleep(time.Minute)
		s.wantEvents(id, "created", "slept")
		if counts, _ := s.DB.Counts(ctx); counts.Sandboxes["asleep"] != 1 || !slices.Contains(s.Manager.Reachable(), id) {
			t.Errorf("the counts are %v, and traffic reaches %v", counts, s.Manager.Reachable())
		}
		s.must(s.request(id))
		s.wantWork(id, "work")
	}, withSleep)
}

func TestASleepersDeadlineNeedsNoMachine(t *testing.T) {
	run(t, func(t *testing.T, s server) {
		killed := s.createAsleep(forAnHour)
		paused := s.createAsleep(model.Settings{Lifetime: time.Hour, AutoPause: true})
		restores := s.Fake.Calls(fake.Restore)
		s.must(s.Manager.SetTimeout(t.Context(), project, killed, time.Minute))
		time.Sleep(time.Minute + time.Second)
		s.wantEvents(killed, "created", "slept", "expired")
		s.Restart()
		time.Sleep(time.Hour)
		s.wantEvents(paused, "created", "slept", "paused")
		if s.Fake.Calls(fake.Restore) != restores {
			t.Error("a sandbox was restored")
		}
		s.must(s.connect(paused))
		s.wantWork(paused, "work")
	}, withSleep)
}

func TestASleeperTakesItsRoomBackFromAnIdleSandbox(t *testing.T) {
	run(t, func(t *testing.T, s server) {
		sleeper := s.createAsleep(forAnHour)
		other := s.createWithWork(forAnHour)
		s.must(s.request(sleeper))
		s.wantWork(sleeper, "work")
		s.wantState(other, model.Suspended)
	}, withSleep, withRoomForOne)
}

func TestAChangeThatNeedsASleepersMachineWaitsForRoom(t *testing.T) {
	for name, change := range map[string]func(s server, id string) error{
		"a network policy": func(s server, id string) error {
			return s.Manager.SetEgress(s.t.Context(), project, id, model.Egress{})
		},
		"a snapshot": func(s server, id string) error {
			request := sandbox.SnapshotRequest{BuildID: "build", TemplateID: "template", Tag: "default"}
			_, err := s.Manager.Snapshot(s.t.Context(), project, id, request)
			return err
		},
		"a pause of its files": func(s server, id string) error {
			request := sandbox.PauseRequest{SaveOptions: sandbox.SaveOptions{FilesOnly: true}}
			return s.Manager.Pause(s.t.Context(), project, id, request)
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(t *testing.T, s server) {
				sleeper := s.createAsleep(forAnHour)
				s.createWithWork(forAnHour) // It keeps the only place for its time slice.
				s.must(change(s, sleeper))
			}, withSleep, withRoomForOne)
		})
	}
}

func TestASleepersMetricsOutlastARestart(t *testing.T) {
	run(t, func(t *testing.T, s server) {
		id := s.createAsleep(forAnHour)
		before := s.latestSample(id)
		s.Restart()
		if after := s.latestSample(id); before.Memory == 0 || after.ResourceUsage != before.ResourceUsage {
			t.Errorf("its sample was %+v, and is now %+v", before, after)
		}
	}, withSleep)
}

// A record that was read just before the sandbox fell asleep has no usage.
func TestASleepersMetricsPreferItsSamplesToItsRecord(t *testing.T) {
	run(t, func(t *testing.T, s server) {
		id := s.createAsleep(forAnHour)
		stale := s.Record(id)
		stale.LastUsage = model.ResourceUsage{}
		s.must(s.DB.UpdateSandbox(t.Context(), stale))
		if got := s.latestSample(id); got.Memory != fake.IdleMemory {
			t.Errorf("its sample is %+v", got)
		}
	}, withSleep)
}

func TestASleeperThatFindsTheDiskFullSleepsOn(t *testing.T) {
	run(t, func(t *testing.T, s server) {
		id := s.createAsleep(forAnHour)
		s.SetFreeDisk(0)
		if err := s.request(id); !apierr.Is(err, apierr.Unavailable) {
			t.Errorf("got %v", err)
		}
		s.wantAsleep(id, true)
		s.SetFreeDisk(100 * gigabyte)
		s.must(s.request(id))
		s.wantWork(id, "work")
	}, withSleep)
}
