package task

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"strings"
	"testing"

	"cubby/e2e/harness"
	"cubby/e2e/harness/users"
	"cubby/internal/proto/rest"
)

func TestExecuteSessions(t *testing.T) {
	t.Parallel()
	server := harness.Start(t, harness.Options{})
	// count returns the number of calls that the session's sandbox has seen.
	count := func(t *testing.T, session string, want int, fields harness.JSON) rest.ExecuteResponse {
		t.Helper()
		request := harness.JSON{"session": session, "command": "echo >> calls; wc -l < calls"}
		maps.Copy(request, fields)
		answer := users.Execute(t, server, request)
		if answer.Stdout != fmt.Sprintln(want) || answer.NewSandbox != (want == 1) {
			t.Fatalf("want call %d of a sandbox, got %+v", want, answer)
		}
		return answer
	}
	end := func(t *testing.T, session string) {
		t.Helper()
		server.Call(t, http.MethodDelete, "/api/execute/sessions/"+session, nil, nil)
	}
	awaitOutput := func(t *testing.T, sandboxID, script, want string) {
		t.Helper()
		sandbox := server.Connect(t, sandboxID)
		harness.Eventually(t, func() error {
			if got := sandbox.Exec(t, "", script); got.Stdout != want {
				return fmt.Errorf("%s: %s", script, got)
			}
			return nil
		})
	}
	const sleepers = `cat /proc/*/comm | grep -cx sleep`

	t.Run("a session keeps its sandbox until it ends", func(t *testing.T) {
		count(t, "a", 1, harness.JSON{"envs": harness.JSON{"ONCE": "1"}})
		count(t, "b", 1, nil)
		count(t, "a", 1, harness.JSON{"cleanup": "after_each_call"})
		id := count(t, "a", 2, harness.JSON{"command": `echo $ONCE >> calls; wc -c < calls`}).SandboxID
		requireCallRefused(t, server, harness.JSON{"session": "a", "command": "true", "template": "other"},
			http.StatusConflict, "end it first")
		server.Call(t, http.MethodPost, "/sandboxes/"+id+"/pause", nil, nil)
		count(t, "a", 3, nil)
		end(t, "a")
		end(t, "a")
		count(t, "b", 2, nil)
		server.Connect(t, count(t, "a", 1, nil).SandboxID).Kill(t)
		count(t, "a", 1, nil)
		end(t, "a")
		end(t, "b")
		harness.AwaitSandboxCount(t, server, 0)
	})

	t.Run("first calls at once share one sandbox, and run side by side", func(t *testing.T) {
		var calls []<-chan harness.Reply
		for range 5 {
			calls = append(calls, startCall(t.Context(), server,
				`{"session": "c", "timeoutMs": 120000, "command": "touch here.$$; until (( $(ls here.* | wc -l) == 5 )); `+
					`do sleep .1; done"}`))
		}
		made := 0
		for _, ended := range calls {
			reply := (<-ended).String()
			made += strings.Count(reply, `"newSandbox":true`)
			if !strings.Contains(reply, `"exitCode":0`) {
				t.Error(reply)
			}
		}
		end(t, "c")
		if made != 1 {
			t.Errorf("%d sandboxes were made", made)
		}
	})

	t.Run("a timeout or a hang-up stops the command, and spares the sandbox", func(t *testing.T) {
		id := count(t, "d", 1, nil).SandboxID
		users.Execute(t, server, harness.JSON{"session": "d", "command": "sleep 3000 & sleep 3000", "timeoutMs": 500})
		awaitOutput(t, id, sleepers, "0\n")
		ctx, hangUp := context.WithCancel(t.Context())
		startCall(ctx, server, `{"session": "d", "command": "sleep 3000", "timeoutMs": 3000000}`)
		awaitOutput(t, id, sleepers, "1\n")
		hangUp()
		awaitOutput(t, id, sleepers, "0\n")
		count(t, "d", 2, nil)

		ended := startCall(t.Context(), server, `{"session": "d", "command": "sleep 3000", "timeoutMs": 3000000}`)
		awaitOutput(t, id, sleepers, "1\n")
		end(t, "d")
		if reply := <-ended; reply.Status != http.StatusConflict || !strings.Contains(reply.String(), "sandbox_stopped") {
			t.Errorf("a call whose session ended gave %s", reply)
		}
	})

	t.Run("only time between calls is idle", func(t *testing.T) {
		count(t, "e", 1, harness.JSON{"idleTimeoutMs": 300, "command": "sleep 1; echo 1"})
		harness.AwaitSandboxCount(t, server, 0)
		count(t, "e", 1, nil)
		end(t, "e")
	})

	t.Run("periodic cleanup comes with no call, and cuts none short", func(t *testing.T) {
		hourly, soon := harness.JSON{"cleanup": "periodic"}, harness.JSON{"cleanup": "periodic", "intervalMs": 1}
		count(t, "f", 1, harness.JSON{"cleanup": "periodic", "intervalMs": 2000})
		harness.AwaitSandboxCount(t, server, 0)

		count(t, "f", 1, hourly)
		old := count(t, "f", 2, hourly).SandboxID
		ended := startCall(t.Context(), server,
			`{"session": "f", "cleanup": "periodic", "timeoutMs": 120000, "command": "echo on > state; until [ -e go ]; `+
				`do sleep .1; done"}`)
		awaitOutput(t, old, "cat state", "on\n")
		count(t, "f", 1, soon)
		count(t, "f", 1, hourly)
		_, _ = server.Connect(t, old).TryExec(t.Context(), "", "touch go") // The sandbox may go before this has its response.
		if reply := <-ended; !strings.Contains(reply.String(), `"exitCode":0`) {
			t.Errorf("the call in the replaced sandbox gave %s", reply)
		}
		if ids := server.List(t); len(ids) != 1 || ids[0] == old {
			t.Errorf("the sandboxes are %q, and the replaced one was %s", ids, old)
		}
		count(t, "f", 2, hourly)
		end(t, "f")
	})

	t.Run("a session and its cleanup outlive the server", func(t *testing.T) {
		id := count(t, "g", 1, harness.JSON{"command": "sleep 3000 & echo >> calls; echo 1"}).SandboxID
		server.Kill9(t)
		server.Restart(t)
		count(t, "g", 2, nil)
		ended := startCall(t.Context(), server, `{"command": "sleep 3000", "timeoutMs": 3000000}`)
		harness.AwaitSandboxCount(t, server, 2)
		server.Stop(t)
		if reply := <-ended; reply.Status != http.StatusServiceUnavailable {
			t.Errorf("a call during the stop gave %s", reply)
		}
		server.Restart(t)
		harness.AwaitSandboxCount(t, server, 1)
		awaitOutput(t, id, sleepers, "1\n")
		count(t, "g", 3, harness.JSON{"idleTimeoutMs": 2000})
		server.Kill9(t)
		server.Restart(t)
		harness.AwaitSandboxCount(t, server, 0)
	})
}
