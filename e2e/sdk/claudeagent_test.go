package sdk

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"cubby/e2e/harness"
	"cubby/e2e/harness/users"
	"cubby/e2e/testnet"
	"cubby/internal/proto/rest"
)

const modelKey = "sk-ant-dummy-for-the-stand-in"

// standInModel answers POST /v1/messages. The user's last prompt picks its script.
func standInModel(t *testing.T) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodPost || r.URL.Path != "/v1/messages" {
			http.NotFound(w, r)
			return
		}
		if r.Header.Get("X-Api-Key") != modelKey {
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(http.StatusUnauthorized)
			_, _ = io.WriteString(w, `{"type":"error","error":{"type":"authentication_error","message":"invalid x-api-key"}}`)
			return
		}
		var request struct {
			Messages json.RawMessage
			Tools    []struct{ Name string }
		}
		if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
			t.Errorf("the model's request: %v", err)
		}
		// The SDK adds one name that stands for no tool.
		if tools := strings.Replace(fmt.Sprint(request.Tools), "{DeferredToolPlaceholder} ", "", 1); tools != "[]" &&
			tools != "[{Glob} {Grep} {Read}]" {
			t.Errorf("the model is offered %s", tools)
		}
		history := string(request.Messages)
		has := func(text string) bool { return strings.Contains(history, text) }
		use := func(tool, input string) {
			id := fmt.Sprint("toolu_", strings.Count(history, `"tool_result"`))
			streamMessage(w, "tool_use", harness.JSON{"type": "tool_use", "id": id, "name": tool, "input": harness.JSON{}},
				harness.JSON{"type": "input_json_delta", "partial_json": input})
		}
		say := func(text string) {
			streamMessage(w, "end_turn", harness.JSON{"type": "text", "text": ""},
				harness.JSON{"type": "text_delta", "text": text})
		}
		switch answered := has(`"tool_result"`); {
		case has("Never stop"):
			use("Glob", `{"pattern": "*"}`)
		case has("Run a shell") && !answered:
			use("Bash", `{"command": "true"}`)
		case has("Look outside") && !answered:
			use("Read", `{"file_path": "/etc/hostname"}`)
		case has("in five words"):
			say(fmt.Sprint("I recall my summary: ", has("It watches a tide gauge.")))
		case !answered:
			use("Read", `{"file_path": "/home/user/project/README.md"}`)
		case has("reads a harbour's tide gauge"):
			say("It watches a tide gauge.")
		default:
			say("I could not read that.")
		}
	}
}

func streamMessage(w http.ResponseWriter, stop string, block, delta harness.JSON) {
	w.Header().Set("Content-Type", "text/event-stream")
	usage := harness.JSON{"input_tokens": 1, "output_tokens": 1}
	for _, event := range []harness.JSON{
		{
			"type": "message_start", "message": harness.JSON{
				"id": "msg_" + rand.Text(), "type": "message", "role": "assistant", "model": "stand-in", "content": []any{},
				"usage": usage,
			},
		},
		{"type": "content_block_start", "index": 0, "content_block": block},
		{"type": "content_block_delta", "index": 0, "delta": delta},
		{"type": "content_block_stop", "index": 0},
		{"type": "message_delta", "delta": harness.JSON{"stop_reason": stop}, "usage": usage},
		{"type": "message_stop"},
	} {
		data, _ := json.Marshal(event)
		fmt.Fprintf(w, "event: %s\ndata: %s\n\n", event["type"], data)
	}
}

func TestTheClaudeAgentExample(t *testing.T) {
	network := testnet.New(t)
	network.Serve("api.anthropic.com", standInModel(t))
	server := network.Start(harness.Options{Templates: []string{"claude"}, Flags: []string{"--pool-size", "0"}})
	u, user := users.NewTasks(t, server), users.NewCLI(t, server)
	user.Must(os.Symlink(harness.Binary(t), filepath.Join(user.Dir, "cubby")))
	ask := func(code int, stderr, session, prompt string, flags ...string) string {
		t.Helper()
		cmd := server.Command(harness.Path(t, "examples/claude-agent/ask.sh"),
			append([]string{session, prompt, "--env", "CLAUDE_CODE_MAX_RETRIES=0"}, flags...)...)
		cmd.Dir, cmd.Env = user.Dir, append(cmd.Env, "PATH="+user.Dir+":/usr/bin:/bin")
		result := harness.Run(t, cmd)
		if result.ExitCode != code || !strings.Contains(result.Stderr, stderr) {
			t.Fatalf("%q: want exit code %d and %q, got %s", prompt, code, stderr, result)
		}
		return result.Stdout
	}
	latest := func() rest.Task {
		var tasks []rest.Task
		server.Call(t, "GET", "/api/tasks?limit=1", nil, &tasks)
		return tasks[0]
	}
	user.OK("template", "prepare", "claude")
	ask(125, "anthropic", "demo", "Summarise README.md")
	user.Here(`printf %s ` + modelKey + ` | "$CUBBY" secret create anthropic --host api.anthropic.com`)

	u.Same(ask(0, "Read", "demo", "Summarise README.md"), "It watches a tide gauge.\n")
	user.Holds("results/answer.md", "It watches a tide gauge.\n")
	u.Same(u.StateOf(latest().SandboxID), "paused")
	u.Same(ask(0, "", "demo", "Now say it in five words"), "I recall my summary: true\n")
	u.Same(latest().Resumed, true)
	_, inside := u.Runs(harness.JSON{"session": "demo", "command": "env; find ~ /tmp -type f -exec cat {} +"}, "succeeded")
	u.Same([]bool{strings.Contains(inside, "It watches a tide gauge."), strings.Contains(inside, modelKey)}, []bool{true, false})
	user.OK("task", "end-session", "demo")

	// A failed turn starts no conversation, so these can share a session.
	fails := func(reason, prompt string, flags ...string) {
		t.Helper()
		ask(1, reason, "failures", prompt, flags...)
		u.Same(latest().Status, "failed")
	}
	fails("refused a tool: Bash", "Run a shell")
	fails("refused a tool: Read", "Look outside")
	fails("error_max_turns", "Never stop", "--env", "MAX_TURNS=2")
	server.Call(t, "POST", "/secrets/anthropic", harness.JSON{"value": "revoked"}, nil)
	fails("the model did not answer", "Summarise README.md")
	user.OK("secret", "delete", "anthropic")
	ask(125, "anthropic", "failures", "Summarise README.md")
}
