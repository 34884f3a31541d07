package execute

import (
	"testing"
	"time"

	"pgregory.net/rapid"

	"cubby/internal/proto/rest"
)

func TestNoRequestKeepsASandboxLongerThanItsProfile(t *testing.T) {
	policy := rapid.SampledFrom(append([]string{""}, policies...))
	length := rapid.SampledFrom([]time.Duration{0, time.Second, time.Minute, 2 * time.Hour})
	count := rapid.Ptr(rapid.SampledFrom([]int64{1, 1000, 1001, 3600_000, 1 << 62}), true)
	rapid.Check(t, func(t *rapid.T) {
		ceiling := cleanup{policy: policy.Draw(t, "profile"), idle: length.Draw(t, "idle"), interval: length.Draw(t, "interval")}
		lifetime, age := time.Second+length.Draw(t, "lifetime"), length.Draw(t, "age")
		fallback, err := chooseCleanup(rest.ExecuteRequest{Session: "s"}, ceiling, lifetime)
		if err != nil || ceiling.policy != "" && fallback.policy != ceiling.policy {
			t.Fatalf("a request with no options got %+v, %v", fallback, err)
		}
		chosen, err := chooseCleanup(rest.ExecuteRequest{
			Session: "s", Cleanup: policy.Draw(t, "cleanup"), IdleTimeoutMs: count.Draw(t, "idleTimeoutMs"),
			IntervalMs: count.Draw(t, "intervalMs"),
		}, ceiling, lifetime)
		if keep := chosen.keep(age); err == nil && keep > 0 && (keep > lifetime || ceiling.policy == afterEachCall ||
			ceiling.idle > 0 && keep > ceiling.idle ||
			ceiling.policy == periodic && ceiling.interval > 0 && age+keep > ceiling.interval) {
			t.Fatalf("%+v keeps it for %s", chosen, keep)
		}
	})
}
