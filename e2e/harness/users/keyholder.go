package users

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"cubby/e2e/harness"
	"cubby/internal/proto/rest"
	"cubby/internal/util/ids"
)

// WithProfiles returns the options of a server with this configuration file.
func WithProfiles(t *testing.T, configuration string) harness.Options {
	file := filepath.Join(t.TempDir(), "cubby.yaml")
	if err := os.WriteFile(file, []byte(configuration), 0o600); err != nil {
		t.Fatal(err)
	}
	return harness.Options{Flags: []string{"--config", file}}
}

// KeyHolder calls the API and the command line with one key.
type KeyHolder struct {
	*CLI
	Name, Key string
}

// Admin uses the server's own admin key.
func Admin(t *testing.T, server *harness.Server) *KeyHolder {
	return &KeyHolder{NewCLI(t, server), "admin", harness.APIKey}
}

// NewKeyHolder has a key of its own: an admin's, if it is given no profiles.
func NewKeyHolder(t *testing.T, server *harness.Server, profiles ...string) *KeyHolder {
	var key rest.Key
	server.Call(t, http.MethodPost, "/api/keys", rest.NewKey{Name: ids.New(), Profiles: profiles, Admin: profiles == nil}, &key)
	holder := &KeyHolder{NewCLI(t, server), key.Name, key.Key}
	holder.Env = []string{"CUBBY_API_KEY=" + key.Key, "E2B_API_KEY=" + key.Key}
	return holder
}

// Try takes a route as "METHOD /path", and headers as names and values.
func (h *KeyHolder) Try(route string, in any, headers ...string) harness.Reply {
	h.T.Helper()
	method, path, _ := strings.Cut(route, " ")
	body, err := json.Marshal(in)
	h.Must(err)
	request, err := http.NewRequest(method, h.Server.URL+path, bytes.NewReader(body))
	h.Must(err)
	request.Header.Set("X-API-Key", h.Key)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	reply, err := h.Server.Send(request)
	h.Must(err)
	return reply
}

// Call is Try for a call that must succeed. It decodes the response into out, unless that is nil.
func (h *KeyHolder) Call(route string, in, out any, headers ...string) {
	h.T.Helper()
	reply := h.Try(route, in, headers...)
	if reply.Status >= 300 {
		h.T.Fatalf("%s %v: %s", route, in, reply)
	}
	if out != nil {
		h.Must(json.Unmarshal(reply.Body, out))
	}
}

// IsRefused requires an error status, and its cause in the body.
func (h *KeyHolder) IsRefused(route string, in any, status int, cause string) {
	h.T.Helper()
	if reply := h.Try(route, in); reply.Status != status || !strings.Contains(string(reply.Body), cause) {
		h.T.Errorf("%s %v: want %d and %q, got %s", route, in, status, cause, reply)
	}
}

// Gets requires a successful response whose body has a text.
func (h *KeyHolder) Gets(route, text string) {
	h.T.Helper()
	var response json.RawMessage
	h.Call(route, nil, &response)
	if !strings.Contains(string(response), text) {
		h.T.Errorf("%s: want %q, got %s", route, text, response)
	}
}

// CreateSandbox creates a sandbox on E2B's route.
func (h *KeyHolder) CreateSandbox(fields harness.JSON, headers ...string) string {
	h.T.Helper()
	var made rest.Sandbox
	h.Call("POST /sandboxes", fields, &made, headers...)
	h.T.Cleanup(func() { _, _ = h.Server.Try(http.MethodDelete, "/sandboxes/"+made.SandboxID, nil) })
	return made.SandboxID
}

func (h *KeyHolder) Detail(id string) (detail rest.SandboxDetail) {
	h.T.Helper()
	h.Call("GET /sandboxes/"+id, nil, &detail)
	return detail
}

// Run connects to a sandbox, and returns what a script that must succeed prints there.
func (h *KeyHolder) Run(id, script string) string {
	h.T.Helper()
	var access harness.Sandbox
	h.Call("POST /sandboxes/"+id+"/connect", nil, &access)
	return strings.TrimSpace(access.Through(h.Server).Run(h.T, script))
}

// Reaches requires that a sandbox can reach exactly the wanted hosts among those given.
func (h *KeyHolder) Reaches(id, want string, hosts ...string) {
	h.T.Helper()
	got := h.Run(id,
		`echo $(for host in `+strings.Join(hosts, " ")+`; do curl -fsm 30 -o /dev/null http://$host/ && echo $host; done)`)
	if got != want {
		h.T.Errorf("of %v the sandbox reaches %q, want %q", hosts, got, want)
	}
}

func (h *KeyHolder) ListsNothing(route string) {
	h.T.Helper()
	var items []any
	h.Call(route, nil, &items)
	if len(items) > 0 {
		h.T.Errorf("%s lists %v", route, items)
	}
}

// Tenant is the admin of a project of its own.
type Tenant struct {
	*KeyHolder
	Project  string
	Operator *KeyHolder
}

// NewTenant takes the flags of a quota.
func NewTenant(t *testing.T, server *harness.Server, quota ...string) Tenant {
	operator, project := Admin(t, server), "p"+ids.New()
	operator.OK(append([]string{"project", "create", project}, quota...)...)
	holder := &KeyHolder{NewCLI(t, server), "owner", operator.OK("key", "create", "owner", "--admin", "--project", project)}
	holder.Env = []string{"CUBBY_API_KEY=" + holder.Key, "E2B_API_KEY=" + holder.Key}
	t.Cleanup(func() {
		var left []harness.Sandbox
		if holder.Try("GET /api/whoami", nil).Status == 200 {
			holder.Call("GET /v2/sandboxes", nil, &left)
		}
		for _, each := range left {
			holder.Try("DELETE /sandboxes/"+each.ID, nil)
		}
	})
	return Tenant{holder, project, operator}
}

func (n Tenant) SetQuota(flags ...string) {
	n.T.Helper()
	n.Operator.OK(append([]string{"project", "quota", n.Project}, flags...)...)
}

// Field makes a call, and returns one string field of the response.
func (h *KeyHolder) Field(route string, in any, name string) string {
	h.T.Helper()
	var response harness.JSON
	h.Call(route, in, &response)
	text, _ := response[name].(string)
	if text == "" {
		h.T.Fatalf("%s gave no %s: %v", route, name, response)
	}
	return text
}

// Escalate requests an escalation, and requires its status.
func (h *KeyHolder) Escalate(request rest.NewEscalation, want rest.EscalationStatus) (e rest.Escalation) {
	h.T.Helper()
	h.Call("POST /api/escalations", request, &e)
	if e.Status != want {
		h.T.Fatalf("want %s, got %+v", want, e)
	}
	return e
}

// Recorded requires an escalation's steps, each as "STATUS by WHOM".
func (h *KeyHolder) Recorded(id string, want ...string) (e rest.Escalation) {
	h.T.Helper()
	h.Call("GET /api/escalations/"+id, nil, &e)
	var steps []string
	for _, step := range e.Steps {
		steps = append(steps, fmt.Sprintf("%s by %s", step.Status, strings.ReplaceAll(step.By, "key:"+h.Name, "me")))
	}
	harness.WantSame(h.T, strings.Join(steps, ", "), strings.Join(want, ", "))
	return e
}

func (h *KeyHolder) IsOverQuota(route string, in any, cause string) (retryAfter int) {
	h.T.Helper()
	reply := h.Try(route, in)
	retryAfter, _ = strconv.Atoi(reply.Header.Get("Retry-After"))
	if reply.Status != http.StatusTooManyRequests || retryAfter < 1 || !strings.Contains(string(reply.Body), cause) {
		h.T.Fatalf("%s: want 429 with Retry-After and %q, got %s %v", route, cause, reply, reply.Header)
	}
	return retryAfter
}
