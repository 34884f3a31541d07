//go:build cluster

package cluster

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"regexp"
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

	// A bucket that does not answer must not keep the sandbox halted.
	sandbox = home.Connect(t, sandbox.ID)
	sandbox.Run(t, "true")
	home = c.nodeOf(t, sandbox.ID)
	carryOn, err := c.bucket.Stall()
	harness.Must(t, err)
	gaveUp := regexp.MustCompile(`cannot put an idle sandbox to sleep.*deadline exceeded`)
	harness.Eventually(t, func() error {
		if !gaveUp.MatchString(home.Log()) {
			return errors.New("the node still waits for the bucket")
		}
		return nil
	})
	harness.WantOutput(t, home.Connect(t, sandbox.ID), "cat /dev/shm/a", "kept")
	harness.Must(t, carryOn())
}

func TestSleepingSandboxesOutliveADeadNodeAndKeepTheirDeadlines(t *testing.T) {
	t.Parallel()
	c := startCluster(t, harness.Options{Flags: []string{"--pool-size=0", "--sleep-after=1s", "--lease", shortLease.String()}})
	dying := c.nodes[0]
	others := c.besides(dying)
	kept, due := c.createOn(t, dying, harness.JSON{"timeout": 3600}), c.createOn(t, dying, harness.JSON{"timeout": 3600})
	kept.Run(t, "echo kept >/dev/shm/a")
	harness.AwaitStored(t, dying.Server, "machines", 0)
	harness.WantResponse(t, dying.Server, "POST", "/sandboxes/"+due.ID+"/timeout", harness.JSON{"timeout": 3},
		http.StatusNoContent, "")

	dying.PowerOff(t)
	c.awaitNodes(t, namesOf(others))
	harness.WantOutput(t, others[0].Connect(t, kept.ID), "cat /dev/shm/a", "kept")
	// The log is read, since a request for the sandbox itself might apply the deadline.
	harness.Eventually(t, func() error {
		reply, err := others[1].Try("GET", "/sandboxes/"+due.ID+"/logs", nil)
		if err != nil || !bytes.Contains(reply.Body, []byte("Killed at its deadline")) {
			return fmt.Errorf("the log is %s, %v", reply, err)
		}
		return nil
	})
	dying.Restart(t)
}
