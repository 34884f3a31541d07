package tenancy

import (
	"bytes"
	"encoding/json"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"cubby/e2e/harness"
	"cubby/e2e/harness/fixture"
	"cubby/e2e/harness/users"
	"cubby/internal/proto/rest"
)

// belongings returns one thing of each kind that a project owns, by the name of its path parameter.
func belongings(owner users.Tenant) map[string][]string {
	const mark = "hush"
	volume := owner.Field("POST /volumes", harness.JSON{"name": mark + "-volume", "sizeMB": 16}, "volumeID")
	sandbox := owner.CreateSandbox(harness.JSON{
		"templateID": "base", "timeout": 3600, "metadata": harness.JSON{"topic": mark},
		"network":      harness.JSON{"allowPublicTraffic": false},
		"volumeMounts": []harness.JSON{{"name": mark + "-volume", "path": "/data"}},
	})
	owner.Inside(sandbox, "echo "+mark+" | tee /tmp/file >/data/file")
	owner.Field("POST /sandboxes/"+sandbox+"/snapshots", harness.JSON{"name": mark + "-snapshot", "memory": false}, "snapshotID")
	owner.Here(`printf 'FROM base\nENV TOPIC=` + mark + `\n' >Dockerfile; $CUBBY template build ` + mark +
		`-template -f Dockerfile`)
	template := owner.Field("GET /templates/aliases/"+mark+"-template", nil, "templateID")
	owner.OK("task", "run", "--session", mark+"-session", "--artifact", "file", "-c", "echo "+mark+" | tee file")
	owner.Call("POST /api/execute", harness.JSON{"command": "true", "session": mark + "-session"}, nil)
	var tasks []rest.Task
	owner.Call("GET /api/tasks", nil, &tasks)
	owner.OK("key", "create", mark+"-key", "--profile", "untrusted")
	return map[string][]string{
		"sandboxID": {sandbox}, "port": {"8000"},
		"volumeID":   {volume, mark + "-volume"},
		"templateID": {template, mark + "-template", owner.Project + "%2F" + mark + "-template", mark + "-snapshot"},
		"alias":      {mark + "-template", owner.Project + "%2F" + mark + "-template"}, "list": {"tags", "builds"},
		"buildID": {owner.Field("GET /v2/templates/"+template, nil, "buildID")},
		"secretID": {
			owner.Field("POST /secrets", harness.JSON{"name": mark + "-secret", "value": mark}, "secretID"), mark + "-secret",
		},
		"taskID": {tasks[0].ID}, "path": {"file"}, "session": {mark + "-session"},
		"escalationID": {
			owner.Field("POST /api/escalations", harness.JSON{
				"profile": "trusted", "reason": mark, "durationSeconds": 3600, "sourceSandboxID": sandbox,
			}, "escalationID"),
		},
		"name":    {mark + "-key", mark + "-template", owner.Project},
		"project": {owner.Project}, "hash": {strings.Repeat("a", 64)},
	}
}

var pathParameter = regexp.MustCompile(`\{(\w+)\}`)

func fillIn(t *testing.T, route string, values map[string][]string) (filled []string) {
	match := pathParameter.FindStringSubmatch(route)
	if match == nil {
		return []string{route}
	}
	if len(values[match[1]]) == 0 {
		t.Fatalf("belongings has no %s for %s", match[1], route)
	}
	for _, value := range values[match[1]] {
		filled = append(filled, fillIn(t, strings.Replace(route, match[0], value, 1), values)...)
	}
	return filled
}

// reachingBodies returns, by the end of a route, bodies that are valid but for the things that they name.
func reachingBodies(owner users.Tenant, of map[string][]string, ownSandbox string) map[string][]harness.JSON {
	sandbox, snapshot := of["sandboxID"][0], owner.Project+"/hush-snapshot"
	var creates, tasks, calls []harness.JSON
	for _, name := range []string{of["templateID"][0], "hush-template", owner.Project + "/hush-template", snapshot} {
		creates = append(creates, harness.JSON{"templateID": name})
		tasks, calls = append(tasks, harness.JSON{"command": "true", "template": name}),
			append(calls, harness.JSON{"command": "true", "template": name})
	}
	for _, volume := range of["volumeID"] {
		creates = append(creates, harness.JSON{
			"templateID": "base", "volumeMounts": []harness.JSON{{"name": volume, "path": "/data"}},
		})
	}
	sealed := owner.Field("POST /api/sealed-values", harness.JSON{"host": "api.test", "value": "hush"}, "placeholder")
	for _, placeholder := range []string{"${e2b.secrets.hush-secret}", sealed} {
		creates = append(creates, harness.JSON{
			"templateID": "base", "network": harness.JSON{"rules": fixture.SetsHeader("X-Key", placeholder, "api.test")},
		})
	}
	return map[string][]harness.JSON{
		"/sandboxes": creates, "/api/execute": calls,
		"/api/tasks": append(tasks, harness.JSON{
			"command": "true", "secrets": []harness.JSON{{"name": of["secretID"][0], "hosts": []string{"api.test"}}},
		}),
		"/api/escalations": {
			{
				"profile": "trusted", "reason": "to look", "durationSeconds": 60, "sourceSandboxID": sandbox,
				"files": []string{"/tmp/file"},
			},
		},
		"/templates/tags": {
			{"target": of["templateID"][0], "tags": []string{"x"}}, {"name": of["templateID"][0], "tags": []string{"x"}},
		},
		"/timeout": {{"timeout": 1}}, "/rollback": {{"snapshotID": snapshot}}, "/quota": {{"cpus": 0}},
		"/api/projects": {{"name": "mine"}}, "/secrets/" + of["secretID"][0]: {{"value": "x"}},
		"/v2/templates/" + of["templateID"][0]: {{"public": true}},
		ownSandbox + "/rollback":               {{"snapshotID": snapshot}},
	}
}

func TestAnotherProjectGetsNothing(t *testing.T) {
	t.Parallel()
	server := harness.Start(t, harness.Options{Flags: []string{"--pool-size", "0"}})
	owner, other := users.NewTenant(t, server), users.NewTenant(t, server)
	of := belongings(owner)
	sandbox := of["sandboxID"][0]
	var own harness.Sandbox
	other.Call("POST /sandboxes", harness.JSON{
		"templateID": "base", "timeout": 3600, "network": harness.JSON{"allowPublicTraffic": false},
	}, &own)
	volumeToken := other.Field("POST /volumes", harness.JSON{"name": "mine", "sizeMB": 16}, "token")
	bodies := reachingBodies(owner, of, own.ID)

	state := func() (seen []string) {
		for _, list := range []string{
			"/v2/sandboxes", "/snapshots", "/v2/templates", "/volumes", "/secrets", "/api/tasks", "/api/escalations",
			"/api/keys", "/api/audit",
		} {
			seen = append(seen, owner.Try("GET "+list, nil).String())
		}
		return seen
	}
	before := state()
	marks := slices.Concat(of["sandboxID"], of["taskID"], of["escalationID"], of["buildID"], []string{
		"hush", owner.Project, of["templateID"][0], of["volumeID"][0],
	})
	// An error may repeat what the request said, and nothing more.
	requireSilence := func(route string, body any, reply harness.Reply) {
		t.Helper()
		said, _ := json.Marshal(body)
		for _, mark := range marks {
			if bytes.Contains(reply.Body, []byte(mark)) &&
				(reply.Status < 400 || !strings.Contains(route+string(said), mark)) || reply.Status >= 500 {
				t.Errorf("%s %s: %.500s", route, said, reply)
			}
		}
	}

	routes := append(describedRoutes(t), "POST /api/sandboxes/"+own.ID+"/rollback",
		"GET /api/sandboxes/"+own.ID+"/diff?since="+owner.Project+"/hush-snapshot", "GET /api/usage?all=true")
	// Reads go first, since the other project's own audit log will quote its tries.
	reads := slices.DeleteFunc(slices.Clone(routes), func(route string) bool { return !strings.HasPrefix(route, "GET ") })
	for _, pattern := range append(reads,
		slices.DeleteFunc(routes, func(route string) bool { return strings.HasPrefix(route, "GET ") })...) {
		for _, route := range fillIn(t, pattern, of) {
			tries := []harness.JSON{{}}
			for _, end := range slices.Sorted(maps.Keys(bodies)) {
				if strings.HasSuffix(route, end) && !strings.HasPrefix(route, "GET ") {
					tries = bodies[end]
				}
			}
			open := pattern == "GET /health" || pattern == "GET /livez" || pattern == "GET /api/backup" ||
				strings.Contains(pattern, "/volumecontent/") || strings.Contains(pattern, "/template-uploads/")
			if strings.Contains(pattern, "/volumecontent/") {
				route += "?path=/file"
			}
			for _, body := range tries {
				reply := other.Try(route, body, "Authorization", "Bearer "+volumeToken)
				requireSilence(route, body, reply)
				// Ending a session succeeds whether or not the caller has one.
				if isOwnList := strings.HasPrefix(pattern, "GET ") && route == pattern &&
					!strings.Contains(route, "?"); reply.Status < 400 && !isOwnList && !strings.Contains(pattern, "{session}") {
					t.Errorf("%s %v succeeded: %.500s", route, body, reply)
				}
				refusal := http.StatusForbidden
				if strings.Contains(pattern, "/aliases/") { // To the SDKs, a 403 means that the template exists.
					refusal = http.StatusBadRequest
				}
				if reply := other.Try(route, body, rest.ProjectHeader, owner.Project); !open && reply.Status != refusal {
					t.Errorf("%s, in the owner's project: %.500s", route, reply)
				}
			}
		}
	}

	for _, token := range []string{
		own.AccessToken, own.TrafficToken, volumeToken, other.Key, sandbox + own.AccessToken[len(own.ID):],
	} {
		for _, door := range [][2]string{
			{"49983", "GET /files?path=/tmp/file"}, {"49983", "POST /process.Process/List"}, {"49999", "POST /execute"},
			{"8000", "GET /"},
		} {
			reply := other.Try(door[1], nil, "E2b-Sandbox-Id", sandbox, "E2b-Sandbox-Port", door[0], "X-Access-Token",
				token, "E2b-Traffic-Access-Token", token)
			if reply.Status != http.StatusUnauthorized && reply.Status != http.StatusForbidden {
				t.Errorf("%v: %s", door, reply)
			}
		}
	}
	call := harness.JSON{
		"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": harness.JSON{
			"name": "sandbox_file_read", "arguments": harness.JSON{"sandboxId": sandbox, "path": "/tmp/file"},
		},
	}
	overMCP := func(as *users.KeyHolder, project string) string {
		return as.Try("POST /mcp", call, "Content-Type", "application/json", "Accept", "application/json, text/event-stream",
			rest.ProjectHeader, project).String()
	}
	if reply := overMCP(other.KeyHolder, "") + overMCP(other.KeyHolder, owner.Project); strings.Contains(reply, "hush") ||
		!strings.Contains(overMCP(owner.Operator, owner.Project), "hush") {
		t.Errorf("over MCP, the other project got %s, and the operator %s", reply, overMCP(owner.Operator, owner.Project))
	}

	if after := state(); !slices.Equal(before, after) {
		t.Errorf("the owner had\n%s\nand has\n%s", strings.Join(before, "\n"), strings.Join(after, "\n"))
	}
	owner.Prints("hush", "sandbox", "exec", sandbox, "cat", "/data/file")
	other.OK("template", "list")
	other.Field("POST /secrets", harness.JSON{"name": "hush-secret", "value": "the name is free here"}, "secretID")
}
