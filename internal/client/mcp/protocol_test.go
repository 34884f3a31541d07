package mcp

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
)

func TestEveryToolIsDescribed(t *testing.T) {
	c := connectTo(t, newFakeAPI())
	listed, err := c.ListTools(t.Context(), nil)
	if err != nil {
		t.Fatal(err)
	}
	hints := map[string]*sdk.ToolAnnotations{}
	for _, tool := range listed.Tools {
		hints[tool.Name] = tool.Annotations
		if tool.Title == "" || tool.Description == "" || tool.OutputSchema == nil {
			t.Errorf("%s lacks a title, a description or an output schema", tool.Name)
		}
		if tool.Annotations.ReadOnlyHint && *tool.Annotations.DestructiveHint {
			t.Errorf("%s is both read-only and destructive", tool.Name)
		}
		for name, property := range tool.InputSchema.(args)["properties"].(args) {
			if _, single := property.(args)["type"].(string); !single {
				t.Errorf("%s: %s does not have exactly one type", tool.Name, name)
			}
		}
	}
	if !hints["sandbox_file_read"].ReadOnlyHint || !*hints["sandbox_kill"].DestructiveHint ||
		!*hints["sandbox_exec"].OpenWorldHint {
		t.Error("a tool has the wrong hints")
	}
	if _, err := c.CallTool(t.Context(), &sdk.CallToolParams{Name: "no_such_tool"}); err == nil {
		t.Error("an unknown tool is no protocol error")
	}
}

func TestHTTPRequestsAreChecked(t *testing.T) {
	const list = `{"jsonrpc":"2.0","id":1,"method":"tools/list"}`
	handler := handlerFor(newFakeAPI())
	for _, test := range []struct {
		header, value, body string
		status              int
		want                string
	}{
		{GitHostHeader, "git.example.test", list, http.StatusOK, "sandbox_create"},
		{"Origin", "http://example.test", list, http.StatusForbidden, "does not serve web pages"},
		{"X-API-Key", "wrong", list, http.StatusForbidden, "wrong key"},
		{GitHostHeader, "not a host", list, http.StatusBadRequest, GitHostHeader},
		{"X-API-Key", "key", "{", http.StatusBadRequest, ""},
		{"X-API-Key", "key", strings.Repeat(" ", maxRequestBytes) + list, http.StatusRequestEntityTooLarge, ""},
	} {
		request := httptest.NewRequest(http.MethodPost, "/mcp", strings.NewReader(test.body))
		request.Header.Set("Content-Type", "application/json")
		request.Header.Set("Accept", "application/json, text/event-stream")
		request.Header.Set(test.header, test.value)
		response := httptest.NewRecorder()
		handler.ServeHTTP(response, request)
		if response.Code != test.status || !strings.Contains(response.Body.String(), test.want) {
			t.Errorf("%s: %s: got %d %.200s, want %d", test.header, test.value, response.Code, response.Body, test.status)
		}
	}
}

func TestInvalidArgumentsNeverReachTheAPI(t *testing.T) {
	c := connectTo(t, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { t.Errorf("%s was called", r.URL) }))
	c.wantError("sandbox_exec", args{"sandboxId": runningID}, "command")
	c.wantError("sandbox_exec", args{"sandboxId": "", "command": "true"}, "sandboxId")
	c.wantError("sandbox_exec", args{"sandboxId": runningID, "command": "true", "timeoutMs": -1}, "timeoutMs")
	c.wantError("sandbox_exec", args{"sandboxId": runningID, "command": "true", "timeoutMs": "soon"}, "timeoutMs")
	c.wantError("sandbox_get_url", args{"sandboxId": runningID, "port": 65536}, "port")
	c.wantError("sandbox_list", args{"state": "asleep"}, "state")
	c.wantError("sandbox_create", args{"template": "base"}, "template")
}

func TestErrorsSayWhatToDo(t *testing.T) {
	c := connectTo(t, newFakeAPI())
	c.wantError("sandbox_info", args{"sandboxId": missingID}, "see sandbox_list")
	c.wantError("sandbox_exec", args{"sandboxId": pausedID, "command": "true"}, "Call sandbox_resume first")
	c.wantError("sandbox_file_search", args{"sandboxId": runningID}, "give a pattern")
	c.wantError("sandbox_file_search", args{"sandboxId": runningID, "glob": "src/*.go"}, "give its directory as path")
	c.wantError("sandbox_git_push", args{"sandboxId": runningID, "repoPath": ".", "branch": "+main"}, "is not the name")
	c.wantError("sandbox_git_branch", args{"sandboxId": runningID, "repoPath": ".", "action": "create"}, "branchName is required")
}
