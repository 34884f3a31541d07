package runtime

import (
	"testing"

	"cubby/e2e/harness"
	"cubby/e2e/harness/fixture"
)

func TestContainerWithTheSDKs(t *testing.T) {
	t.Parallel()
	servesTheSDKs(t, "container")
}

// servesTheSDKs runs, under another runtime, the suites that gVisor passes as the default.
func servesTheSDKs(t *testing.T, runtime string) {
	options := harness.Options{Runtime: runtime, Flags: []string{"--pool-size", "0"}}
	for name, suite := range harness.InOrder(map[string]func(*testing.T){
		"JavaScript core":    func(t *testing.T) { harness.Start(t, options).NodeTest(t, "core") },
		"Python core":        func(t *testing.T) { harness.Start(t, options).Pytest(t, "newest", "core") },
		"JavaScript network": func(t *testing.T) { fixture.NewWorld(t, options).Cubby.NodeTest(t, "network") },
		"Python network":     func(t *testing.T) { fixture.NewWorld(t, options).Cubby.Pytest(t, "newest", "network") },
		"volumes":            func(t *testing.T) { fixture.CheckVolumes(t, runtime) },
	}) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			suite(t)
		})
	}
}
