package operations

import (
	"net/url"
	"testing"

	"cubby/e2e/harness"
	"cubby/e2e/harness/fixture"
)

func TestAServerThatCannotListenStopsAndKeepsItsSandboxes(t *testing.T) {
	t.Parallel()
	server := harness.Start(t, harness.Options{Flags: []string{"--pool-size", "0"}})
	sandbox := server.Create(t, harness.JSON{"envVars": harness.JSON{"KEPT": "too"}})
	sandbox.Run(t, "echo kept >file")
	address, err := url.Parse(server.URL)
	harness.Must(t, err)
	fixture.BreakListener(t, server, address.Port())
	server.Restart(t)
	harness.WantOutput(t, sandbox, "echo $(cat file) $KEPT", "kept too")
}
