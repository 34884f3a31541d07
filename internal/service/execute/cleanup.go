package execute

import (
	"cmp"
	"slices"
	"time"

	"cubby/internal/proto/rest"
	"cubby/internal/service/policy"
	"cubby/internal/util/apierr"
)

const (
	afterEachCall  = string(policy.AfterEachCall)
	periodic       = string(policy.Periodic)
	afterEachAgent = string(policy.AfterEachAgent)

	defaultIdle     = 15 * time.Minute
	defaultInterval = time.Hour
)

// policies are in order of how long they keep a sandbox.
var policies = []string{afterEachCall, periodic, afterEachAgent}

// cleanup says when a sandbox is destroyed. In a profile's cleanup, a zero field sets no bound.
type cleanup struct {
	policy         string
	idle, interval time.Duration
}

// chooseCleanup lets a request clean up sooner than its profile does, and never later.
func chooseCleanup(request rest.ExecuteRequest, ceiling cleanup, lifetime time.Duration) (chosen cleanup, err error) {
	fallback := afterEachCall
	if request.Session != "" {
		fallback = cmp.Or(ceiling.policy, afterEachAgent)
	}
	chosen.policy = cmp.Or(request.Cleanup, fallback)
	switch rank := slices.Index(policies, chosen.policy); {
	case rank < 0:
		return chosen, apierr.New(apierr.Invalid, "cleanup is %.50q, and must be %s, %s or %s",
			chosen.policy, afterEachCall, afterEachAgent, periodic)
	case ceiling.policy != "" && rank > slices.Index(policies, ceiling.policy):
		return chosen, policy.Forbid("cleanup %s would keep a sandbox for longer than the profile's, which is %s",
			chosen.policy, ceiling.policy)
	case chosen.policy != afterEachCall && request.Session == "":
		return chosen, apierr.New(apierr.Invalid, "cleanup %s needs a session: any name of your choice", chosen.policy)
	case chosen.policy == afterEachCall && request.IdleTimeoutMs != nil:
		return chosen, apierr.New(apierr.Invalid,
			"idleTimeoutMs goes with a session that keeps its sandbox, and this call's cleanup is %s", chosen.policy)
	case chosen.policy != periodic && request.IntervalMs != nil:
		return chosen, apierr.New(apierr.Invalid, "intervalMs goes with cleanup %s, and this call's is %s",
			periodic, chosen.policy)
	}
	bounded := func(field string, count *int64, fallback, most time.Duration) (time.Duration, error) {
		return milliseconds(field, count, cmp.Or(most, fallback), min(cmp.Or(most, lifetime), lifetime))
	}
	if chosen.idle, err = bounded("idleTimeoutMs", request.IdleTimeoutMs, defaultIdle, ceiling.idle); err == nil {
		chosen.interval, err = bounded("intervalMs", request.IntervalMs, defaultInterval, ceiling.interval)
	}
	return chosen, err
}

// keep returns how much longer a sandbox of that age may wait for a call. Zero or less means that it is due for cleanup.
func (c cleanup) keep(age time.Duration) time.Duration {
	switch c.policy {
	case afterEachAgent:
		return c.idle
	case periodic:
		return min(c.idle, c.interval-age)
	}
	return 0
}
