package mcp

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"cubby/e2e/harness"
)

type args = harness.JSON

// access is what a user gives the MCP server.
type access struct{ key, gitToken, gitHost string }

type transport func(*testing.T, *harness.Server, access) sdk.Transport

var transports = map[string]transport{"stdio": overStdio, "http": overHTTP}

func overStdio(t *testing.T, server *harness.Server, a access) sdk.Transport {
	return overCommand(server.Command(harness.Binary(t), "mcp"), "CUBBY_API_KEY="+a.key, "GITHUB_TOKEN="+a.gitToken,
		"CUBBY_GIT_HOST="+a.gitHost)
}

func overCommand(cmd *exec.Cmd, env ...string) sdk.Transport {
	// The test's context ends before its clean-up, which is to see the program leave by itself.
	cmd.Env, cmd.Stderr, cmd.Cancel, cmd.WaitDelay = append(cmd.Env, env...), os.Stderr, nil, 0
	return &sdk.CommandTransport{Command: cmd, TerminateDuration: harness.Timeout}
}

func overHTTP(_ *testing.T, server *harness.Server, a access) sdk.Transport {
	header := http.Header{"Authorization": {"Bearer " + a.key}, "X-Git-Token": {a.gitToken}, "X-Git-Host": {a.gitHost}}
	return &sdk.StreamableClientTransport{
		Endpoint: server.URL + "/mcp", HTTPClient: &http.Client{Transport: withHeader{server.HTTP.Transport, header}},
	}
}

type withHeader struct {
	next   http.RoundTripper
	header http.Header
}

func (w withHeader) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	maps.Copy(r.Header, w.header)
	return w.next.RoundTrip(r)
}

// agent calls tools as a model would.
type agent struct {
	*testing.T
	server  *harness.Server
	session *sdk.ClientSession
	// sandbox is passed as sandboxId, unless it is empty.
	sandbox string
	// succeeded holds the names of the tools that have.
	succeeded *sync.Map
	// reconnect starts another session over the same transport.
	reconnect func(*testing.T, access) agent
}

func connect(t *testing.T, server *harness.Server, over sdk.Transport) agent {
	t.Helper()
	session, err := sdk.NewClient(&sdk.Implementation{Name: "test"}, nil).Connect(t.Context(), over, nil)
	must(t, err)
	t.Cleanup(func() { must(t, session.Close()) })
	return agent{T: t, server: server, session: session, succeeded: new(sync.Map)}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (a agent) in(sandbox string) agent {
	a.sandbox = sandbox
	return a
}

// create returns the agent at work in a new sandbox.
func (a agent) create(with args) agent {
	a.Helper()
	id := a.in("").call("sandbox_create", with).str("sandboxId")
	a.Cleanup(func() { _, _ = a.server.Try(http.MethodDelete, "/sandboxes/"+id, nil) })
	return a.in(id)
}

func (a agent) params(tool string, with args) *sdk.CallToolParams {
	all := args{}
	if a.sandbox != "" {
		all["sandboxId"] = a.sandbox
	}
	maps.Copy(all, with)
	return &sdk.CallToolParams{Name: tool, Arguments: all}
}

func (a agent) try(tool string, with args) result {
	a.Helper()
	answer, err := a.session.CallTool(a.Context(), a.params(tool, with))
	must(a.T, err)
	return result{a.T, answer, tool, answer.Content[0].(*sdk.TextContent).Text}
}

// call requires a tool to succeed.
func (a agent) call(tool string, with args) result {
	a.Helper()
	r := a.try(tool, with)
	if r.IsError {
		a.Fatalf("%s %.500s: %.2000s", tool, encode(with), r.text)
	}
	a.succeeded.Store(tool, true)
	return r
}

// fails requires a tool to fail, and to say these words.
func (a agent) fails(tool string, with args, words ...string) result {
	a.Helper()
	r := a.try(tool, with)
	if !r.IsError {
		a.Fatalf("%s %.500s did not fail: %.2000s", tool, encode(with), r.text)
	}
	return r.says(words...)
}

// sh runs a command that must succeed, and returns what it printed.
func (a agent) sh(command string) string {
	a.Helper()
	return a.call("sandbox_exec", args{"command": command}).str("stdout")
}

func (a agent) tools() map[string]*sdk.Tool {
	a.Helper()
	tools := map[string]*sdk.Tool{}
	for tool, err := range a.session.Tools(a.Context(), nil) {
		must(a.T, err)
		tools[tool.Name] = tool
	}
	return tools
}

func (a agent) equal(got, want any) {
	a.Helper()
	if difference := cmp.Diff(want, got); difference != "" {
		a.Fatalf("(-want +got):\n%.3000s", difference)
	}
}

type result struct {
	t *testing.T
	*sdk.CallToolResult
	tool, text string
}

func (r result) says(words ...string) result {
	r.t.Helper()
	for _, each := range words {
		if !strings.Contains(r.text, each) {
			r.t.Fatalf("%s does not say %q: %.2000s", r.tool, each, r.text)
		}
	}
	return r
}

// fields decodes the text, which is what a model reads.
func (r result) fields() (fields args) {
	r.t.Helper()
	if err := json.Unmarshal([]byte(r.text), &fields); err != nil {
		r.t.Fatalf("%s: %v: %.2000s", r.tool, err, r.text)
	}
	return fields
}

func (r result) str(field string) string {
	r.t.Helper()
	text, isText := r.fields()[field].(string)
	if !isText {
		r.t.Fatalf("%s gave no %s: %.2000s", r.tool, field, r.text)
	}
	return text
}

func (r result) num(field string) int {
	r.t.Helper()
	number, _ := r.fields()[field].(float64)
	return int(number)
}

// has requires fields to hold these values. Nil stands for an absent field.
func (r result) has(want args) result {
	r.t.Helper()
	got := r.fields()
	for name, value := range want {
		if encode(got[name]) != encode(value) {
			r.t.Fatalf("%s: %s is %.1000s, not %.1000s, in %.2000s", r.tool, name, encode(got[name]), encode(value), r.text)
		}
	}
	return r
}

func encode(value any) string {
	text, _ := json.Marshal(value)
	return string(text)
}

// scan reads the values that follow the first words of format in a text.
func (a agent) scan(text, format string, values ...any) {
	a.Helper()
	start, _, _ := strings.Cut(format, "%")
	_, err := fmt.Sscanf(text[max(strings.Index(text, start), 0):], format, values...)
	if err != nil {
		a.Fatalf("no %q in %.500q: %v", format, text, err)
	}
}

// curl runs on the host, beside the server.
func (a agent) curl(flags ...string) string {
	a.Helper()
	return harness.Run(a,
		a.server.Command("curl", append([]string{"--silent", "--show-error", "--stderr", "-"}, flags...)...)).Stdout
}
