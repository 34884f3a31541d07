//go:build cluster

package cluster

import (
	"net/http"
	"testing"

	"cubby/e2e/harness"
	"cubby/e2e/harness/fixture"
)

// Nodes of this build cannot talk to those of a release, so an upgrade stops the whole cluster.
func TestClusterUpgradeFromEachRelease(t *testing.T) {
	t.Parallel()
	for _, release := range fixture.Releases {
		t.Run(release.Commit, func(t *testing.T) {
			c := startCluster(t, harness.Options{Binary: harness.Release(t, release.Commit), Flags: []string{"--pool-size", "0"}})
			old := fixture.StoreReleaseData(t, c.network, c.front)
			running := old.RunningIDs(t)
			awaitRunning := func() {
				for _, id := range running {
					harness.AwaitReply(t, c.front, "GET", "/sandboxes/"+id, http.StatusOK, `"state":"running"`)
					c.front.Connect(t, id).Run(t, "true")
				}
			}

			// A rolling upgrade ends at its first node, and does the others no harm.
			first := c.named("c")
			first.Stop(t)
			first.Options.Binary = harness.Binary(t)
			first.WantStartError(t, "stop every node")
			c.awaitNodes(t, "a b")
			awaitRunning()

			stopAtOnce(t, c.besides(first))
			for _, n := range c.nodes {
				n.Options.Binary = harness.Binary(t)
				n.Restart(t)
			}
			c.awaitNodes(t, "a b c")
			awaitRunning()
			old.UseRunning(t, false)
			old.UseStored(t, c.front)
		})
	}
}
