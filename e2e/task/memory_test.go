package task

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	"cubby/e2e/harness"
	"cubby/e2e/harness/users"
)

func TestWorkUnderWayWhenTheHostRunsShortOfMemory(t *testing.T) {
	host := harness.LimitMemory(t, 1536)
	server := harness.Start(t, harness.Options{Prefix: host.Prefix, Flags: []string{"--pool-size=0"}})
	u := users.NewTasks(t, server)
	const work = "echo once >>runs; echo begun; " + users.AwaitGo + "; cat runs"
	hasBegun := func(sb *harness.Sandbox) { sb.Run(t, "until [ -e runs ]; do sleep .05; done") }

	task := u.Submit(harness.JSON{"command": work})
	u.Prints(task.ID, "begun")

	var underWay sync.WaitGroup
	defer underWay.Wait()
	var session struct{ SandboxID string }
	server.Call(t, "POST", "/api/execute", harness.JSON{"command": "true", "session": "s"}, &session)
	underWay.Go(func() {
		reply, err := server.Try("POST", "/api/execute", harness.JSON{"command": work, "session": "s", "timeoutMs": 100_000})
		if body := string(reply.Body); err != nil || reply.Status != 503 || !strings.Contains(body, "outcome_unknown") ||
			!strings.Contains(body, "short of memory") {
			t.Errorf("the call gave %s, %v", reply, err)
		}
	})
	hasBegun(server.Connect(t, session.SandboxID))

	streamed := server.Create(t, nil)
	underWay.Go(func() {
		if result, err := streamed.TryExec(t.Context(), "", work); err == nil || !strings.Contains(err.Error(), "aborted") ||
			!strings.Contains(err.Error(), "goes on") {
			t.Errorf("the stream gave %s, %v", result, err)
		}
		if reply, err := server.Send(streamed.Request(t, "GET", "/health", nil)); err != nil ||
			reply.Status != http.StatusNoContent {
			t.Errorf("its health is %s, %v", reply, err)
		}
	})
	hasBegun(streamed)

	// A container cannot be saved with its memory, so all the others give way to it.
	hog := server.Create(t, harness.JSON{"runtime": "container", "memoryMB": 1536})
	hog.Run(t, `setsid python -c 'import time; [(b"x" * (16 << 20), time.sleep(.05)) for _ in range(90)]' &>/dev/null &`)
	for _, id := range []string{task.SandboxID, session.SandboxID, streamed.ID} {
		harness.AwaitReply(t, server, "GET", fmt.Sprintf("/sandboxes/%s/logs", id), http.StatusOK, "short of memory")
	}
	underWay.Wait()
	hog.Kill(t)

	u.Proceed(task.ID)
	ended, output := u.Ends(task.ID, "succeeded")
	u.Same([]any{ended.Attempt, output}, []any{1, "begun\nonce\n"})
	harness.WantOutput(t, streamed, "cat runs", "once")
}
