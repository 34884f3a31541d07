package resources

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"cubby/e2e/harness"
	"cubby/internal/proto/rest"
)

func poolOf(t *testing.T, s *harness.Server, template string) (pool rest.Pool) {
	t.Helper()
	var pools []rest.Pool
	s.Call(t, "GET", "/api/pools", nil, &pools)
	if i := slices.IndexFunc(pools, func(each rest.Pool) bool { return each.Alias == template }); i >= 0 {
		pool = pools[i]
	}
	return pool
}

// burst creates sandboxes at once, and then kills them.
func burst(t *testing.T, s *harness.Server, template string, creates int) {
	t.Helper()
	var all errgroup.Group
	for range creates {
		all.Go(func() error {
			reply, err := s.Try("POST", "/api/sandboxes", harness.JSON{"templateID": template})
			if err == nil && reply.Status != http.StatusCreated {
				err = fmt.Errorf("a create got %d: %s", reply.Status, reply.Body)
			}
			return err
		})
	}
	harness.Must(t, all.Wait())
	for _, id := range s.List(t) {
		s.Call(t, "DELETE", "/sandboxes/"+id, nil, nil)
	}
}

// growPool sends bursts until a template's pool has followed them, and is full.
func growPool(t *testing.T, s *harness.Server, template string, size int) (pool rest.Pool) {
	t.Helper()
	harness.Eventually(t, func() error {
		if pool = poolOf(t, s, template); pool.Ready >= pool.Target && pool.Target < size {
			// A pause is what makes this another burst.
			time.Sleep(time.Second)
			burst(t, s, template, size)
		}
		if pool.Ready < size || pool.Ready < pool.Target {
			return fmt.Errorf("the pool is %+v, want %d ready", pool, size)
		}
		return nil
	})
	return pool
}

func TestAPoolGrowsToServeRepeatedBursts(t *testing.T) {
	s := harness.Start(t, harness.Options{Flags: []string{"--pool-size=1"}})
	before := growPool(t, s, "base", 5)
	burst(t, s, "base", 5)
	if after := poolOf(t, s, "base"); after.Hits != before.Hits+5 || after.Misses != before.Misses {
		t.Errorf("the pool was %+v, and is %+v", before, after)
	}
}

func TestASnapshotIsPooledWithItsProcesses(t *testing.T) {
	s := harness.Start(t, harness.Options{Flags: []string{"--pool-size=1", "--pool=base=0"}})
	saved := s.Create(t, nil)
	saved.Run(t, harness.StartSleeper)
	s.Call(t, "POST", "/sandboxes/"+saved.ID+"/snapshots", harness.JSON{"name": "sleeper"}, nil)
	before := growPool(t, s, "sleeper", 3)

	for range 2 {
		sb := s.Create(t, harness.JSON{"templateID": "sleeper", "envVars": harness.JSON{"FOO": "bar"}})
		harness.WantSleeper(t, sb, true)
		harness.WantOutput(t, sb, "mkdir once && echo $FOO $E2B_SANDBOX_ID", "bar "+sb.ID)
		sb.Kill(t)
	}
	if after := poolOf(t, s, "sleeper"); after.Hits != before.Hits+2 {
		t.Errorf("the pool was %+v, and is %+v", before, after)
	}

	// The next server removes the frozen machines that this one leaves.
	s.Kill9(t)
	s.Restart(t)
	harness.AwaitStored(t, s, "machines", 0)

	growPool(t, s, "sleeper", 3)
	s.Call(t, "DELETE", "/templates/sleeper", nil, nil)
	harness.AwaitStored(t, s, "machines", 0)
	harness.AwaitStored(t, s, "snapshots", 0)
}
