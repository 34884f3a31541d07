//go:build cluster

package cluster

import (
	"net/http"
	"testing"

	"cubby/e2e/harness"
)

func TestASleepingSandboxWakesThroughAnyNodeAndOutlivesItsOwn(t *testing.T) {
	t.Parallel()
	c := startCluster(t, harness.Options{Flags: []string{"--pool-size=0", "--sleep-after=1s"}})
	home := c.nodes[0]
	sandbox := c.createOn(t, home, harness.JSON{"timeout": 3600})
	sandbox.Run(t, "echo kept >/dev/shm/a")
	awaitAsleep := func() {
		harness.AwaitStored(t, home.Server, "machines", 0)
		harness.WantResponse(t, c.nodes[1].Server, "GET", "/sandboxes/"+sandbox.ID, nil, http.StatusOK, `"state":"running"`)
	}
	awaitAsleep()
	harness.WantOutput(t, c.nodes[1].Connect(t, sandbox.ID), "cat /dev/shm/a", "kept")

	home = c.nodeOf(t, sandbox.ID)
	awaitAsleep()
	home.Stop(t)
	harness.WantOutput(t, c.besides(home)[0].Connect(t, sandbox.ID), "cat /dev/shm/a", "kept")
	home.Restart(t)
}
