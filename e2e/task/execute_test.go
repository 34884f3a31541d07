package task

import (
	"context"
	"encoding/base64"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"cubby/e2e/harness"
	"cubby/e2e/harness/users"
	"cubby/internal/proto/rest"
)

func requireCallRefused(t *testing.T, server *harness.Server, request harness.JSON, status int, cause string) {
	t.Helper()
	reply, err := server.Try(http.MethodPost, "/api/execute", request)
	if err != nil || reply.Status != status || !strings.Contains(string(reply.Body), cause) {
		t.Errorf("want %d and %q, got %.500s (%v)", status, cause, reply, err)
	}
}

// startCall makes a call that lasts until it is stopped.
func startCall(ctx context.Context, server *harness.Server, body string) <-chan harness.Reply {
	ended := make(chan harness.Reply, 1)
	go func() {
		request, _ := http.NewRequestWithContext(ctx, http.MethodPost, server.URL+"/api/execute", strings.NewReader(body))
		request.Header.Set("X-API-Key", harness.APIKey)
		reply, _ := server.Send(request)
		ended <- reply
	}()
	return ended
}

func TestExecute(t *testing.T) {
	t.Parallel()
	server := harness.Start(t, harness.Options{})

	t.Run("each call has a new sandbox, which is gone with the answer", func(t *testing.T) {
		first := users.Execute(t, server, harness.JSON{
			"command": `touch mark; cat; echo "$A€"; echo oh >&2; exit 3`, "envs": harness.JSON{"A": "b"},
		})
		if first.ExitCode != 3 || first.Stdout != "b€\n" || first.Stderr != "oh\n" || first.Error != nil || !first.NewSandbox {
			t.Errorf("got %+v", first)
		}
		if ids := server.List(t); len(ids) != 0 {
			t.Errorf("sandboxes left: %q", ids)
		}
		second := users.Execute(t, server, harness.JSON{"command": `ls; echo -n "$A"; sleep 300 & kill -TERM $$`})
		if second.Stdout != "" || second.ExitCode != 143 || second.SandboxID == first.SandboxID {
			t.Errorf("got %+v", second)
		}
	})

	t.Run("files go in and artifacts come out", func(t *testing.T) {
		binary := base64.StdEncoding.EncodeToString([]byte("\x00\xff\r\n"))
		answer := users.Execute(t, server, harness.JSON{
			"files": []harness.JSON{
				{"path": "./in/a b&c.txt", "content": "\ufeffé\r\n"},
				{"path": "in/deep/b.bin", "content": binary, "encoding": "base64"},
			},
			"command": `mv in out && : > out/.hidden && echo 1 > '[x].log' && echo 2 > y.log && mkfifo pipe && ` +
				`head -c 17M /dev/zero > big; false`,
			"artifacts": []string{"out", "**/*.bin", "[x].log", "?.log", "none/*", "$(touch y.ran)", "*.ran", "pipe", "big"},
		})
		slices.SortFunc(answer.Artifacts, func(a, b rest.ExecuteFile) int { return strings.Compare(a.Path, b.Path) })
		if difference := cmp.Diff([]rest.ExecuteFile{
			{Path: "[x].log", Content: "1\n", Encoding: "text"},
			{Path: "out/.hidden", Encoding: "text"},
			{Path: "out/a b&c.txt", Content: "\ufeffé\r\n", Encoding: "text"},
			{Path: "out/deep/b.bin", Content: binary, Encoding: "base64"},
			{Path: "y.log", Content: "2\n", Encoding: "text"},
		}, answer.Artifacts); difference != "" {
			t.Errorf("%s\n%s", difference, answer.Stderr)
		}
		const nothing = "no file matches"
		if difference := cmp.Diff([]rest.ExecuteOmission{
			{Path: "none/*", Reason: nothing}, {Path: "$(touch y.ran)", Reason: nothing}, {Path: "*.ran", Reason: nothing},
			{Path: "pipe", Reason: nothing},
			{Path: "big", Reason: "it would take the artifacts over the limit of 16 MiB in all"},
		}, answer.ArtifactsOmitted); difference != "" {
			t.Error(difference)
		}
	})

	t.Run("files as large as the limit make the round trip", func(t *testing.T) {
		content := base64.StdEncoding.EncodeToString([]byte(strings.Repeat("\xffabc", 4<<20)))
		answer := users.Execute(t, server, harness.JSON{
			"files": []harness.JSON{{"path": "a", "content": content, "encoding": "base64"}}, "command": "mv a b",
			"artifacts": []string{"b"},
		})
		if len(answer.Artifacts) != 1 || answer.Artifacts[0].Content != content {
			t.Errorf("got %d artifacts, and omitted %v", len(answer.Artifacts), answer.ArtifactsOmitted)
		}
	})

	t.Run("long output keeps its start and its end", func(t *testing.T) {
		answer := users.Execute(t, server, harness.JSON{"command": "seq 500000"})
		if !strings.HasPrefix(answer.Stdout, "1\n2\n") || !strings.HasSuffix(answer.Stdout, "\n500000\n") ||
			answer.StdoutOmittedBytes != 3388895-1<<20 {
			t.Errorf("got %d bytes, and %d omitted", len(answer.Stdout), answer.StdoutOmittedBytes)
		}
	})

	t.Run("a timeout keeps what was done", func(t *testing.T) {
		answer := users.Execute(t, server, harness.JSON{
			"command": "echo so far | tee part; sleep 300", "timeoutMs": 3000, "artifacts": []string{"part"},
		})
		if !answer.TimedOut || answer.ExitCode != 124 || answer.Stdout != "so far\n" || len(answer.Artifacts) != 1 {
			t.Errorf("got %+v", answer)
		}
	})

	t.Run("a caller that hangs up leaves nothing", func(t *testing.T) {
		ctx, hangUp := context.WithCancel(t.Context())
		ended := startCall(ctx, server, `{"command": "sleep 3000", "timeoutMs": 3000000}`)
		harness.AwaitSandboxCount(t, server, 1)
		hangUp()
		<-ended
		harness.AwaitSandboxCount(t, server, 0)
	})

	t.Run("bad requests name the cause", func(t *testing.T) {
		file := func(path, encoding string) harness.JSON {
			return harness.JSON{"path": path, "content": "?", "encoding": encoding}
		}
		for cause, fields := range harness.InOrder(map[string]harness.JSON{
			"either command or code":       {"code": "1"},
			"language goes with code":      {"language": "python"},
			"timeoutMs is 0":               {"timeoutMs": 0},
			"does not support the field":   {"timeout": 5},
			"cannot name a session":        {"session": "a/b"},
			"must be after_each_call":      {"cleanup": "never"},
			"needs a session":              {"cleanup": "periodic"},
			"intervalMs goes with":         {"session": "s", "intervalMs": 5},
			"idleTimeoutMs goes with":      {"idleTimeoutMs": 5},
			"name of a variable":           {"envs": harness.JSON{"A=B": ""}},
			`\"/etc/passwd\" is not`:       {"artifacts": []string{"/etc/passwd"}},
			`\"a/../../b\" is not`:         {"files": []any{file("a/../../b", "text")}},
			"names a directory":            {"files": []any{file("a/", "text")}},
			"twice":                        {"files": []any{file("a", "text"), file("./a", "text")}},
			"is not base64":                {"files": []any{file("a", "base64")}},
			`cannot write \"a/b\"`:         {"files": []any{file("a", "text"), file("a/b", "text")}},
			"template code-interpreter-v1": {"command": "", "code": "1", "template": "base"},
		}) {
			if fields["command"] == nil {
				fields["command"] = "true"
			}
			requireCallRefused(t, server, fields, http.StatusBadRequest, cause)
		}
		requireCallRefused(t, server, harness.JSON{"command": "true", "template": "nothing"}, http.StatusNotFound, "nothing")
		requireCallRefused(t, server, harness.JSON{"code": strings.Repeat("#", 32<<20)}, http.StatusRequestEntityTooLarge,
			"33554432 bytes")
		harness.AwaitSandboxCount(t, server, 0)
	})
}
