package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"cubby/e2e/harness"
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

// fillTheHost needs an overcommit of 4, and gives the create that there is no more room for.
func fillTheHost(t *testing.T, s *harness.Server) harness.JSON {
	// Each takes a share of the disk so large that the host can promise only a few.
	var disk unix.Statfs_t
	check(t, unix.Statfs(s.DataDir, &disk))
	shareMB := int(disk.Bavail) * int(disk.Bsize) >> 20 / 2
	body := harness.JSON{"templateID": "base", "memoryMB": 128, "diskSizeMB": 4 * shareMB, "fresh": true}
	for range 2*disk.Blocks/disk.Bavail + 1 {
		_, err := s.Try("POST", "/api/sandboxes", body)
		check(t, err)
	}
	wantRefusal(t, s, "POST", "/api/sandboxes", body, http.StatusServiceUnavailable, "sandbox_capacity_unavailable")
	return body
}

func TestCreatesAreRefusedWithoutRoom(t *testing.T) {
	s := harness.Start(t, harness.Options{Flags: []string{"--pool-size=0", "--overcommit=4"}})
	body := fillTheHost(t, s)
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
	wantOutput(t, sb, "echo $FOO $E2B_SANDBOX_ID", "bar "+sb.ID)
}

func TestForkAHundredWays(t *testing.T) {
	s := harness.Start(t, harness.Options{Flags: []string{"--pool-size=0", "--overcommit=1000"}})
	parent := s.Create(t, nil)
	parent.Run(t, startSleeper)
	path := "/sandboxes/" + parent.ID + "/fork"
	wantRefusal(t, s, "POST", path, harness.JSON{"count": 101}, http.StatusBadRequest, "from 1 to 100")

	var forks []rest.ForkResult
	s.Call(t, "POST", path, harness.JSON{"count": 100, "timeout": 3600}, &forks)
	for i, fork := range forks {
		if fork.Error != nil {
			t.Fatalf("fork %d: %+v", i, fork.Error)
		}
		if i%20 == 0 {
			wantSleeper(t, s.Connect(t, fork.Sandbox.SandboxID), true)
		}
	}
	if running := s.List(t); len(running) != 101 {
		t.Fatalf("%d sandboxes run, want 101", len(running))
	}
	awaitStored(t, s, "snapshots", 0)
}

func TestPoolGivesWayToClients(t *testing.T) {
	// With no overcommit, a pool that wants this many runs into the host's memory or disk.
	s := harness.Start(t, harness.Options{Flags: []string{"--pool-size=1000", "--overcommit=1"}})
	var pools []rest.Pool
	harness.Eventually(t, func() error {
		if s.Call(t, "GET", "/api/pools", nil, &pools); !strings.Contains(pools[0].Error, "no room") {
			return fmt.Errorf("the pools are %+v, want one that has run out of room", pools)
		}
		return nil
	})
	full := pools[0].Ready
	for range min(full+1, 3) {
		s.Create(t, harness.JSON{"fresh": true})
	}
	if s.Call(t, "GET", "/api/pools", nil, &pools); full > 1 && pools[0].Ready >= full {
		t.Fatalf("the pool had %d and still has %d", full, pools[0].Ready)
	}
}
