package template

import (
	"net/http"
	"testing"

	"cubby/e2e/harness"
	"cubby/e2e/harness/users"
	"cubby/internal/proto/rest"
)

// startBuild runs commands on top of bare.
func startBuild(t *testing.T, server *harness.Server, name string, commands ...string) users.Build {
	t.Helper()
	build, plan := users.RequestBuild(t, server, name), rest.BuildPlan{FromTemplate: "bare"}
	for _, command := range commands {
		plan.Steps = append(plan.Steps, rest.BuildStep{Type: "RUN", Args: []string{command}})
	}
	server.Call(t, http.MethodPost, "/v2"+build.Path(), plan, nil)
	return build
}
