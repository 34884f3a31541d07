//go:build cluster

package cluster

import (
	"testing"

	"cubby/e2e/harness"
)

func TestClusterThroughTheSDKs(t *testing.T) {
	t.Parallel()
	// The suites crash every node at once. A long lease lets each find its sandboxes again, however slow the host.
	c := startCluster(t, harness.Options{Flags: []string{"--pool-size", "1", "--volume-size-mb", "32", "--lease", "40s"}})
	for _, suite := range []string{"core", "state", "volumes"} {
		t.Run("JavaScript/"+suite, func(t *testing.T) { c.front.NodeTest(t, suite) })
		t.Run("Python/"+suite, func(t *testing.T) { c.front.Pytest(t, "newest", suite) })
	}
}
