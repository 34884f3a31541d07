package mcp

import (
	"net/http"
	"strings"
	"sync"
	"testing"

	"cubby/e2e/harness"
	"cubby/e2e/testnet"
)

var admin = access{key: harness.APIKey}

func TestMCP(t *testing.T) {
	network := testnet.New(t)
	remote := serveGit(t, network)
	server := startServer(t, network)

	for name, over := range transports {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			succeeded := new(sync.Map)
			reconnect := func(t *testing.T, as access) agent {
				a := connect(t, server, over(t, server, as))
				a.succeeded = succeeded
				return a
			}
			scenarios := map[string]func(agent){
				"lifecycle": lifecycle, "urls": urls, "commands": commands, "long output": longOutput, "background": background,
				"files": files, "long files": longFiles, "edit": edit, "search": search, "snapshots": snapshots,
				"runtimes": runtimes,
				"cells":    cells, "one call": oneCall, "escalation": escalation, "local git": localGit,
				"private git": remote.private, "git with a limited key": remote.limited, "limited key": limitedKey,
			}
			ran := 0
			for name, scenario := range harness.InOrder(scenarios) {
				t.Run(name, func(t *testing.T) {
					ran++
					a := reconnect(t, admin)
					a.reconnect = reconnect
					scenario(a)
				})
			}
			for name, tool := range reconnect(t, admin).tools() {
				if _, called := succeeded.Load(name); !called && ran == len(scenarios) && !t.Failed() {
					t.Errorf("no call of %s succeeded", name)
				}
				if tool.OutputSchema == nil || tool.Annotations == nil || tool.Title == "" {
					t.Errorf("%s lacks a title, annotations or an output schema", name)
				}
			}
		})
	}
	t.Run("the endpoint's refusals", func(t *testing.T) { refusals(t, server) })
	t.Run("printed set-ups", func(t *testing.T) { setups(t, server) })
	t.Run("the TypeScript client", func(t *testing.T) { server.NodeTest(t, "mcp", "CUBBY_TEST_BINARY="+harness.Binary(t)) })
	t.Run("e2b-sandbox-mcp", func(t *testing.T) { published(t, server, remote) })
}

func refusals(t *testing.T, server *harness.Server) {
	const list = `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"sandbox_list"}}`
	for name, each := range map[string]struct {
		header []string
		body   string
		status int
	}{
		"the key as the SDKs send it": {[]string{"X-API-Key", harness.APIKey}, list, http.StatusOK},
		"no key":                      {nil, list, http.StatusUnauthorized},
		"a wrong key":                 {[]string{"Authorization", "Bearer e2b_wrong"}, list, http.StatusUnauthorized},
		"a web page":                  {[]string{"X-API-Key", harness.APIKey, "Origin", server.URL}, list, http.StatusForbidden},
		"a bad git host":              {[]string{"X-API-Key", harness.APIKey, "X-Git-Host", "*"}, list, http.StatusBadRequest},
		"no JSON":                     {[]string{"X-API-Key", harness.APIKey}, "{", http.StatusBadRequest},
		"too much": {
			[]string{"X-API-Key", harness.APIKey}, strings.Repeat(" ", 16<<20) + list, http.StatusRequestEntityTooLarge,
		},
	} {
		request, err := http.NewRequest(http.MethodPost, server.URL+"/mcp", strings.NewReader(each.body))
		must(t, err)
		request.Header = http.Header{"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"}}
		for i := 0; i < len(each.header); i += 2 {
			request.Header.Set(each.header[i], each.header[i+1])
		}
		if reply, err := server.Send(request); err != nil || reply.Status != each.status {
			t.Errorf("%s: got %.300s, %v; want %d", name, reply, err, each.status)
		}
	}
}
