package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"cubby/e2e/harness"
	"cubby/internal/proto/rest"
	"cubby/internal/util/ids"
)

// withProfiles gives the options of a server with this configuration file.
func withProfiles(t *testing.T, configuration string) harness.Options {
	file := filepath.Join(t.TempDir(), "cubby.yaml")
	if err := os.WriteFile(file, []byte(configuration), 0o600); err != nil {
		t.Fatal(err)
	}
	return harness.Options{Flags: []string{"--config", file}}
}

// keyHolder calls the API and the command line with one key.
type keyHolder struct {
	*cliUser
	name, key string
}

func theAdmin(t *testing.T, server *harness.Server) *keyHolder {
	return &keyHolder{newCLIUser(t, server), "admin", harness.APIKey}
}

// newKeyHolder has a key of its own: an admin's, if it is given no profiles.
func newKeyHolder(t *testing.T, server *harness.Server, profiles ...string) *keyHolder {
	var key rest.Key
	server.Call(t, http.MethodPost, "/api/keys", rest.NewKey{Name: ids.New(), Profiles: profiles, Admin: profiles == nil}, &key)
	holder := &keyHolder{newCLIUser(t, server), key.Name, key.Key}
	holder.env = []string{"CUBBY_API_KEY=" + key.Key, "E2B_API_KEY=" + key.Key}
	return holder
}

// try takes a route as "METHOD /path", and headers as names and values.
func (h *keyHolder) try(route string, in any, headers ...string) harness.Reply {
	h.t.Helper()
	method, path, _ := strings.Cut(route, " ")
	body, err := json.Marshal(in)
	h.must(err)
	request, err := http.NewRequest(method, h.server.URL+path, bytes.NewReader(body))
	h.must(err)
	request.Header.Set("X-API-Key", h.key)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	reply, err := h.server.Send(request)
	h.must(err)
	return reply
}

func (h *keyHolder) call(route string, in, out any, headers ...string) {
	h.t.Helper()
	reply := h.try(route, in, headers...)
	if reply.Status >= 300 {
		h.t.Fatalf("%s %v: %s", route, in, reply)
	}
	if out != nil {
		h.must(json.Unmarshal(reply.Body, out))
	}
}

func (h *keyHolder) isRefused(route string, in any, status int, cause string) {
	h.t.Helper()
	if reply := h.try(route, in); reply.Status != status || !strings.Contains(string(reply.Body), cause) {
		h.t.Errorf("%s %v: want %d and %q, got %s", route, in, status, cause, reply)
	}
}

// isTold requires a success whose body has a text.
func (h *keyHolder) isTold(route, text string) {
	h.t.Helper()
	var answer json.RawMessage
	if h.call(route, nil, &answer); !strings.Contains(string(answer), text) {
		h.t.Errorf("%s: want %q, got %s", route, text, answer)
	}
}

// make creates a sandbox on E2B's route.
func (h *keyHolder) make(fields harness.JSON, headers ...string) string {
	h.t.Helper()
	var made rest.Sandbox
	h.call("POST /sandboxes", fields, &made, headers...)
	h.t.Cleanup(func() { _, _ = h.server.Try(http.MethodDelete, "/sandboxes/"+made.SandboxID, nil) })
	return made.SandboxID
}

func (h *keyHolder) detail(id string) (detail rest.SandboxDetail) {
	h.t.Helper()
	h.call("GET /sandboxes/"+id, nil, &detail)
	return detail
}

func (h *keyHolder) run(id, script string) string {
	h.t.Helper()
	var access harness.Sandbox
	h.call("POST /sandboxes/"+id+"/connect", nil, &access)
	return strings.TrimSpace(access.Through(h.server).Run(h.t, script))
}

// reaches says which of the hosts answer a sandbox.
func (h *keyHolder) reaches(id, want string, hosts ...string) {
	h.t.Helper()
	got := h.run(id, `echo $(for host in `+strings.Join(hosts, " ")+`; do curl -fsm 30 -o /dev/null http://$host/ && echo $host; done)`)
	if got != want {
		h.t.Errorf("of %v the sandbox reaches %q, want %q", hosts, got, want)
	}
}

func awaitGone(t *testing.T, server *harness.Server, id string) {
	t.Helper()
	harness.Eventually(t, func() error {
		reply, err := server.Try(http.MethodGet, "/sandboxes/"+id, nil)
		if err == nil && reply.Status != http.StatusNotFound {
			err = fmt.Errorf("sandbox %s is still there", id)
		}
		return err
	})
}

func (h *keyHolder) listsNothing(route string) {
	h.t.Helper()
	var items []any
	if h.call(route, nil, &items); len(items) > 0 {
		h.t.Errorf("%s lists %v", route, items)
	}
}
