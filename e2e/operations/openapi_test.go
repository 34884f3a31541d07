package operations

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"cubby/e2e/harness"
	"cubby/e2e/harness/users"
	"cubby/e2e/testnet"
	"cubby/internal/proto/rest"
)

var (
	openAPIExamples = flag.Int("openapi.examples", 5, "how many random requests each route gets")
	openAPISeed     = flag.Int("openapi.seed", 1, "what they are drawn from")
)

// schemathesisSettings name things that exist, so that a request gets past the look for them.
const schemathesisSettings = `
[checks]
enabled = false
not_a_server_error = { enabled = true, expected-statuses = ["2xx", "3xx", "4xx", 501, 503, 507] }
response_schema_conformance.enabled = true
content_type_conformance.enabled = true

[headers]
X-API-Key = %q

[[operations]]
include-path-regex = "^/volumecontent/"
headers = { Authorization = "Bearer %s" }

[parameters]
"path.sandboxID" = %q
"path.volumeID" = %q
"path.secretID" = %q
"path.taskID" = %q
"path.templateID" = %q
"path.buildID" = %q
`

// Random requests name random hosts, so the server has no route to any.
func TestNoRequestFromTheOpenAPIFilesFails(t *testing.T) {
	t.Parallel()
	server := testnet.New(t).Start(harness.Options{Flags: []string{"--pool-size=0"}})
	admin := users.Admin(t, server)
	var volume rest.Volume
	var secret rest.Secret
	var task rest.Task
	var build rest.RequestedBuild
	admin.Call("POST /volumes", harness.JSON{"name": "data", "sizeMB": 16}, &volume)
	admin.Call("POST /secrets", harness.JSON{"name": "token", "value": "dummy"}, &secret)
	admin.Call("POST /api/tasks", harness.JSON{"command": "echo done | tee result", "artifacts": []string{"result"}}, &task)
	admin.Call("POST /v3/templates", harness.JSON{"name": "own"}, &build)
	sandbox := server.Create(t, nil)
	settings := filepath.Join(t.TempDir(), "schemathesis.toml")
	harness.Must(t, os.WriteFile(settings, fmt.Appendf(nil, schemathesisSettings,
		harness.APIKey, volume.Token, sandbox.ID, volume.VolumeID, secret.SecretID, task.ID, build.TemplateID,
		build.BuildID), 0o600))

	// What ends those things comes last.
	for _, filter := range []string{"--exclude-name-regex", "--include-name-regex"} {
		got := harness.Run(t, server.Command(filepath.Join(filepath.Dir(harness.Python(t, "schemathesis")), "schemathesis"),
			"--config-file", settings, "run", server.URL+"/openapi.json", filter, "^DELETE |/(pause|timeout|cancel)$",
			"--exclude-path", "/api/backup",
			"--phases=coverage,fuzzing", fmt.Sprint("--max-examples=", *openAPIExamples), fmt.Sprint("--seed=", *openAPISeed),
			"--generation-database=none", "--no-shrink", "--continue-on-failure", "--suppress-health-check=all",
			"--warnings=off", "--request-timeout=120"))
		t.Log(got.Stdout, got.Stderr)
		if got.ExitCode != 0 {
			t.Errorf("schemathesis ended with %d", got.ExitCode)
		}
	}
}
