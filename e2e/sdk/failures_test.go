package sdk

import (
	"testing"

	"cubby/e2e/harness"
	"cubby/e2e/harness/users"
)

func TestNoFailureReadsAsAResult(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, harness.Options{Flags: []string{"--pool-size", "0", "--volume-size-mb", "32"}})
	limited := "CUBBY_TEST_LIMITED_KEY=" + users.NewKeyHolder(t, s, "untrusted").Key
	t.Run("JavaScript", func(t *testing.T) { s.NodeTest(t, "failures", limited) })
	for _, version := range []string{"newest", "e2b-2.31"} {
		t.Run("Python "+version, func(t *testing.T) { s.Pytest(t, version, "failures", limited) })
	}
}
