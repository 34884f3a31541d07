package sdk

import (
	"strings"
	"testing"
	"time"

	"cubby/e2e/harness"
	"cubby/e2e/harness/users"
	"cubby/internal/proto/rest"
)

func TestDeepAgentsBackendPassesLangChainsSuite(t *testing.T) {
	t.Parallel()
	harness.Start(t, harness.Options{}).Pytest(t, "deepagents", "deepagents_backend")
}

func TestDeepAgentsExample(t *testing.T) {
	t.Parallel()
	server := harness.Start(t, harness.Options{Flags: []string{"--host-sources", "--pool-size", "0"}})
	admin, orchestrator := users.Admin(t, server), users.NewKeyHolder(t, server, "untrusted")
	admin.Dir = harness.Path(t, "examples", "deepagents")
	admin.OK("template", "build", "coder", "-f", "Dockerfile")

	var stdout, stderr strings.Builder
	example := server.Command(harness.Python(t, "deepagents"), admin.Dir+"/run.py")
	example.Env, example.Stdout, example.Stderr = append(example.Env, orchestrator.Env...), &stdout, &stderr
	admin.Must(example.Start())
	ended := make(chan error, 1)
	go func() { ended <- example.Wait() }()
	var held []rest.Escalation
	giveUp := time.Now().Add(5 * harness.Timeout)
	for ; len(held)+len(ended) == 0 && time.Now().Before(giveUp); time.Sleep(time.Second) {
		admin.Call("GET /api/escalations?status=pending", nil, &held)
	}
	if len(held) > 0 {
		admin.OK("escalation", "approve", held[0].EscalationID)
	} else {
		_ = example.Process.Kill()
	}
	if err := <-ended; err != nil || strings.Join(strings.Fields(stdout.String()), " ") != "sku qty ----- ----- A-1 3 B-2 3" {
		t.Fatalf("%v\nstdout: %s\nstderr: %s", err, &stdout, &stderr)
	}

	var tasks []rest.Task
	admin.Call("GET /api/tasks", nil, &tasks)
	admin.Mentions(`I wrote totals.py and ran it: {"A-1": 3, "B-2": 3}`, "task", "logs", tasks[0].ID)
	admin.Gets("GET /api/escalations/"+held[0].EscalationID, `"status":"released"`)
	admin.ListsNothing("GET /v2/sandboxes")
}
