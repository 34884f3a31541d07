package sandbox_test

import (
	"context"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"cubby/internal/host/runtime/fake"
	"cubby/internal/model"
	"cubby/internal/service/sandbox"
	"cubby/internal/service/servicetest"
	"cubby/internal/util/apierr"
)

func TestAResumeSoonAfterAPauseContinuesTheSameMachine(t *testing.T) {
	run(t, func(t *testing.T, s server) {
		id := s.createWithWork(model.Settings{})
		first := s.Machine(id)
		s.must(s.pause(id))
		if !first.IsHalted() || first.Network() != nil {
			t.Fatal("the machine on standby runs, or has a network")
		}
		s.must(s.connect(id))
		s.wantWork(id, "work")
		s.must(s.request(id))
		if s.Machine(id) != first || first.Network() == nil {
			t.Fatal("the sandbox has another machine, or no network")
		}

		s.must(s.pause(id))
		time.Sleep(standbyTime)
		settle()
		s.wantMachines(0)
		s.must(s.connect(id))
		s.wantWork(id, "work")
	}, withStandby)
}

func TestAnUnfitMachineOnStandbyIsReplacedByARestore(t *testing.T) {
	run(t, func(t *testing.T, s server) {
		for name, spoil := range map[string]func(*fake.Machine){
			"it lost a process to its memory limit": (*fake.Machine).ExceedMemoryLimit,
			"it died":                               func(m *fake.Machine) { m.Kill("its kernel panicked") },
			"its agent fails":                       func(*fake.Machine) { s.Fake.FailOnce(fake.Init, errInjected) },
		} {
			id := s.createWithWork(model.Settings{})
			first := s.Machine(id)
			s.must(s.pause(id))
			spoil(first)
			s.must(s.connect(id))
			s.wantWork(id, "work")
			s.wantEvents(id, "created", "paused", "resumed")
			if s.Fake.Machine(first.ID) != nil {
				t.Errorf("%s, and the machine is still there", name)
			}
		}
	}, withStandby)
}

// fillDiskWhile fails each save of memory for as long as a machine exists.
func fillDiskWhile(s server, hog *fake.Machine) (stop func()) {
	return s.Fake.Intercept(fake.SaveMemory, func(context.Context, *fake.Machine) error {
		if s.Fake.Machine(hog.ID) != nil {
			return syscall.ENOSPC
		}
		return nil
	})
}

func TestMachinesOnStandbyGiveTheirDiskToAnySave(t *testing.T) {
	run(t, func(t *testing.T, s server) {
		for name, save := range map[string]func(id string) error{
			"pause": s.pause,
			"snapshot": func(id string) error {
				_, err := s.Manager.Snapshot(t.Context(), project, id, snapshotRequest(sandbox.SaveOptions{}))
				return err
			},
			"fork": func(id string) error {
				_, err := s.Manager.Fork(t.Context(), project, id, 1, nil)
				return err
			},
		} {
			paused, saved := s.createWithWork(model.Settings{}), s.createWithWork(model.Settings{})
			hog := s.Machine(paused)
			s.must(s.pause(paused))
			fillDiskWhile(s, hog)
			if err := save(saved); err != nil {
				t.Errorf("%s: %v", name, err)
			}
			s.must(s.connect(paused))
			s.wantWork(paused, "work")
		}
	}, withStandby)
}

func TestASaveWaitsForAMachineThatIsLeavingStandby(t *testing.T) {
	// This runs on the real clock, since synctest cannot wait for a goroutine that is blocked on a mutex.
	t.Parallel()
	s := server{servicetest.New(t, withStandby), t}
	paused, saved := s.createWithWork(model.Settings{}), s.createWithWork(model.Settings{})
	hog := s.Machine(paused)
	s.must(s.pause(paused))
	fillDiskWhile(s, hog)

	destroying := make(chan struct{})
	s.Fake.Intercept(fake.Destroy, func(_ context.Context, m *fake.Machine) error {
		if m == hog {
			close(destroying)
			time.Sleep(200 * time.Millisecond)
		}
		return nil
	})
	go s.Host.EvictIdle()
	<-destroying
	s.must(s.pause(saved))
}

func TestAPauseOnAFullDiskLeavesTheSandboxRunning(t *testing.T) {
	run(t, func(t *testing.T, s server) {
		id := s.createWithWork(model.Settings{})
		s.Fake.Fail(fake.SaveMemory, syscall.ENOSPC)
		if err := s.pause(id); !apierr.Is(err, apierr.NoSpace) || !strings.Contains(err.Error(), "keeps running") {
			t.Errorf("got %v", err)
		}
		s.wantWork(id, "work")
		s.wantEvents(id, "created", "pause_failed")
	}, withStandby)
}

// eagerNode counts the offers of saved sandboxes to other nodes.
type eagerNode struct {
	sandbox.Node
	offers *int
}

func (n eagerNode) HandOver(context.Context, model.Sandbox, bool) error {
	*n.offers++
	return nil
}

func TestASandboxOnStandbyIsNotOfferedToAnotherNode(t *testing.T) {
	run(t, func(t *testing.T, s server) {
		offers := 0
		s.WrapNode = func(standalone sandbox.Node) sandbox.Node { return eagerNode{standalone, &offers} }
		s.Restart()
		id := s.createWithWork(model.Settings{})
		for want, wait := range []time.Duration{0, 2 * standbyTime} {
			s.must(s.pause(id))
			time.Sleep(wait)
			s.must(s.connect(id))
			if offers != want {
				t.Errorf("it was offered %d times, %s after its pause", offers, wait)
			}
		}
	}, withStandby)
}

func TestPausingAndResumingOnOneMachineLeaksNoGoroutine(t *testing.T) {
	// It is not parallel, since it reads the stacks of the whole process.
	synctest.Test(t, func(t *testing.T) {
		s := server{servicetest.New(t, withStandby), t}
		id := s.createWithWork(model.Settings{})
		for range 3 {
			s.must(s.pause(id))
			s.must(s.connect(id))
		}
		settle()
		stacks := make([]byte, 1<<20)
		stacks = stacks[:runtime.Stack(stacks, true)]
		if watchers := strings.Count(string(stacks), "created by cubby/internal/service/sandbox.(*Manager)"); watchers != 1 {
			t.Errorf("%d goroutines watch one machine", watchers)
		}
	})
}
