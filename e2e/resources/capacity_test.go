package resources

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"cubby/e2e/harness"
	"cubby/e2e/harness/fixture"
	"cubby/internal/proto/rest"
)

func awaitReady(t *testing.T, s *harness.Server, memoryMB, ready int) {
	t.Helper()
	harness.Eventually(t, func() error {
		var pools []rest.Pool
		s.Call(t, "GET", "/api/pools", nil, &pools)
		for _, pool := range pools {
			if pool.MemoryMB == memoryMB && pool.Ready == ready {
				return nil
			}
		}
		return fmt.Errorf("the pools are %+v, want %d ready of %d MB", pools, ready, memoryMB)
	})
}

func TestCreatesAreRefusedWithoutRoom(t *testing.T) {
	s := harness.Start(t, harness.Options{Flags: []string{"--pool-size=0", "--overcommit=4"}})
	body := fixture.FillHost(t, s)
	s.Call(t, "DELETE", "/sandboxes/"+s.List(t)[0], nil, nil)
	s.Call(t, "POST", "/api/sandboxes", body, nil)
}

func TestPoolFollowsDemand(t *testing.T) {
	s := harness.Start(t, harness.Options{Flags: []string{"--pool-size=1"}})
	for ready := range 3 {
		s.Create(t, harness.JSON{"memoryMB": 256}).Kill(t)
		awaitReady(t, s, 256, ready)
	}
	sb := s.Create(t, harness.JSON{"memoryMB": 256, "envVars": harness.JSON{"FOO": "bar"}})
	harness.WantOutput(t, sb, "echo $FOO $E2B_SANDBOX_ID", "bar "+sb.ID)
}

func TestForkAHundredWays(t *testing.T) {
	s := harness.Start(t, harness.Options{Flags: []string{"--pool-size=0", "--overcommit=1000"}})
	parent := s.Create(t, nil)
	parent.Run(t, harness.StartSleeper)
	path := "/sandboxes/" + parent.ID + "/fork"
	harness.WantResponse(t, s, "POST", path, harness.JSON{"count": 101}, http.StatusBadRequest, "from 1 to 100")

	var forks []rest.ForkResult
	s.Call(t, "POST", path, harness.JSON{"count": 100, "timeout": 3600}, &forks)
	for i, fork := range forks {
		if fork.Error != nil {
			t.Fatalf("fork %d: %+v", i, fork.Error)
		}
		if i%20 == 0 {
			harness.WantSleeper(t, s.Connect(t, fork.Sandbox.SandboxID), true)
		}
	}
	if running := s.List(t); len(running) != 101 {
		t.Fatalf("%d sandboxes run, want 101", len(running))
	}
	harness.AwaitStored(t, s, "snapshots", 0)
}

func TestPoolGivesWayToClients(t *testing.T) {
	// With no overcommit, a pool that wants this many runs into the host's memory or disk.
	s := harness.Start(t, harness.Options{Flags: []string{"--pool-size=1000", "--overcommit=1"}})
	var pools []rest.Pool
	harness.Eventually(t, func() error {
		s.Call(t, "GET", "/api/pools", nil, &pools)
		if !strings.Contains(pools[0].Error, "no room") {
			return fmt.Errorf("the pools are %+v, want one that has run out of room", pools)
		}
		return nil
	})
	full := pools[0].Ready
	for range min(full+1, 3) {
		s.Create(t, harness.JSON{"fresh": true})
	}
	s.Call(t, "GET", "/api/pools", nil, &pools)
	if full > 1 && pools[0].Ready >= full {
		t.Fatalf("the pool had %d and still has %d", full, pools[0].Ready)
	}
}
