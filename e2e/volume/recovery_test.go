package volume

import (
	"testing"

	"cubby/e2e/harness"
	"cubby/e2e/harness/fixture"
)

func TestVolumeAcrossRestarts(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, harness.Options{Flags: []string{"--pool-size", "0"}})
	v, sb := fixture.Appending(t, s, "lasting")
	idle := fixture.NewVolume(t, s, "idle")
	idle.Write(t, "/file", "idle")

	s.Kill9(t)
	s.Restart(t)
	fixture.AppendLine(t, sb, "crashed")
	harness.WantSame(t, s.Create(t, v.At("/again")).Run(t, "cat /again/log"), "one\ncrashed\n")
	harness.WantResponse(t, s, "DELETE", "/volumes/"+v.ID, nil, 409, "in use")

	s.Stop(t)
	awaitLoopDevices(t, s, 0)
	s.Restart(t)
	fixture.AppendLine(t, sb, "stopped")
	harness.WantSame(t, v.Read(t, "/log")+idle.Read(t, "/file"), "one\ncrashed\nstopped\nidle")
}
