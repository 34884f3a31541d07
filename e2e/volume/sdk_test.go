package volume

import (
	"testing"

	"cubby/e2e/harness/fixture"
)

func TestVolumesInUse(t *testing.T) {
	t.Parallel()
	fixture.CheckVolumes(t, "gvisor")
}
