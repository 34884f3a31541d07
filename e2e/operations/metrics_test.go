package operations

import (
	"encoding/json"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"cubby/e2e/harness"
	"cubby/e2e/harness/users"
)

func TestMetricsAndLogs(t *testing.T) {
	t.Parallel()
	server := harness.Start(t, harness.Options{Flags: []string{"--json", "--pool-size", "0"}})
	operator, n := users.Admin(t, server), users.NewTenant(t, server)
	var made harness.Sandbox
	operator.Call("POST /api/sandboxes", harness.JSON{"templateID": "base", "memoryMB": 128, "allow_internet_access": false},
		&made, "X-Request-Id", "mine-1")
	harness.Run(t, operator.Command("sandbox", "exec", made.ID, "-c",
		`getent hosts closed.test; python3 -c "import time; held = b'x' * (300 << 20); time.sleep(100)"`))
	operator.OK("sandbox", "pause", made.ID)
	operator.OK("task", "run", "-c", "true")

	scraper := &users.KeyHolder{CLI: operator.CLI}
	scraper.IsRefused("GET /metrics", nil, http.StatusUnauthorized, "key")
	n.IsRefused("GET /metrics", nil, http.StatusForbidden, "operator")
	text := string(scraper.Try("GET /metrics", nil, "Authorization", "Bearer "+harness.APIKey).Body)
	for _, line := range []string{
		`cubby_request_duration_seconds_count\{code="201",route="POST /api/sandboxes"\} 1`,
		`cubby_phase_duration_seconds_count\{phase="restore"\} 2`,
		`cubby_pool_claims_total\{result="miss"\} 2`, `cubby_capacity_bytes\{kind="free",resource="memory"\} [1-9].*`,
		`cubby_memory_kills_total [1-9]`,
		`cubby_egress_denied_total\{protocol="dns"\} [1-9]\d*`, `cubby_tasks_ended_total\{status="succeeded"\} 1`,
		`cubby_sandboxes\{state="paused"\} 1`,
		`cubby_phase_duration_seconds_count\{phase="init"\} [1-9]\d*`,
		`cubby_build_info\{gvisor="v.*",version=".+"\} 1`,
	} {
		if !regexp.MustCompile("(?m)^" + line + "$").MatchString(text) {
			t.Errorf("no line %s among %q", line, regexp.MustCompile(`(?m)^`+line[:15]+`.*`).FindAllString(text, 100))
		}
	}

	logged := map[string]string{}
	for line := range strings.Lines(server.Log()) {
		var entry struct{ Request, Caller, Target string }
		harness.Must(t, json.Unmarshal([]byte(line), &entry))
		logged[entry.Request] = entry.Caller + " " + entry.Target
	}
	given := operator.Try("DELETE /sandboxes/"+made.ID, nil, "X-Request-Id", `a "b"`).Header.Get("X-Request-Id")
	if logged["mine-1"] != "key:admin "+made.ID || strings.Contains(given, " ") ||
		!strings.Contains(server.Log(), `"request":"`+given+`"`) {
		t.Errorf("the log has %v, and the last request is %q", logged, given)
	}
	operator.Mentions("gVisor  v0.", "version")
}
