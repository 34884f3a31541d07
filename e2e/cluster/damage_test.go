//go:build cluster

package cluster

import (
	"strings"
	"testing"

	"cubby/e2e/harness"
	"cubby/e2e/harness/fixture"
	"cubby/internal/proto/rest"
)

func TestClusterTakesTheBucketsCopyForADamagedOne(t *testing.T) {
	c := startCluster(t, harness.Options{Flags: []string{"--pool-size=0"}})
	sb := c.front.Create(t, nil)
	sb.Run(t, harness.StartSleeper)
	home := c.nodeOf(t, sb.ID)
	fixture.FlipMiddle(t, fixture.SaveTo(t, home.Server, "/sandboxes/"+sb.ID+"/pause", nil), "memory/checkpoint.img")

	// Any node speaks for all.
	var verification rest.Verification
	c.besides(home)[0].Call(t, "POST", "/api/verify", nil, &verification)
	if found := verification.Findings; len(found) != 1 || found[0].Name != sb.ID || found[0].Node != home.name ||
		found[0].Status != rest.FindingStatusDamaged {
		t.Fatalf("verify found %+v", found)
	}
	harness.WantSleeper(t, home.Connect(t, sb.ID), true)
	if log := home.Log(); !strings.Contains(log, "asking the bucket") {
		t.Fatalf("node %s did not fetch the snapshot again:\n%s", home.name, log)
	}
}
