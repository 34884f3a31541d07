package runtime

import (
	"testing"

	"cubby/e2e/harness"
)

// A privileged pod with its own network has such a /sys.
func TestContainersRunWhereSysIsReadOnly(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, harness.Options{
		Flags:  []string{"--pool-size=0"},
		Prefix: []string{"unshare", "--mount", "sh", "-c", `mount -o remount,bind,ro /sys && exec "$@"`, "sh"},
	})
	sb := s.Create(t, harness.JSON{"runtime": "container"})
	sb.Run(t, "echo kept >file")
	harness.Pause(t, s, sb)
	harness.WantOutput(t, s.Connect(t, sb.ID), "cat file", "kept")
}
