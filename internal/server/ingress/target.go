package ingress

import (
	"net/http"
	"strconv"
	"strings"

	"cubby/internal/proto/agentapi"
	"cubby/internal/service/project"
	"cubby/internal/util/apierr"
	"cubby/internal/util/ids"
)

const (
	sandboxHeader = "E2b-Sandbox-Id"
	portHeader    = "E2b-Sandbox-Port"
)

// target is a port of a sandbox.
type target struct {
	// id is empty for a signed URL, which names no sandbox.
	id   string
	port int
	// ownOrigin says that the host name is this port's alone, not the API's.
	ownOrigin bool
}

func (t target) isAgent() bool {
	return t.port == agentapi.EnvdPort || t.port == agentapi.InterpreterPort
}

// parseTarget looks at the host and headers before the path, since a sandbox
// may serve any path, the API's among them.
func parseTarget(r *http.Request) (to target, named bool, err error) {
	if to, named = parseHost(r.Host); named {
		return to, true, nil
	}
	id, digits := r.Header.Get(sandboxHeader), r.Header.Get(portHeader)
	if id != "" || digits != "" {
		port, valid := parsePort(digits)
		if id == "" || !valid {
			return to, false, apierr.New(apierr.Invalid, "%s and %s go together, with a port from 1 to 65535",
				sandboxHeader, portHeader)
		}
		return target{id: id, port: port}, true, nil
	}
	if token := r.Header.Get(accessTokenHeader); token != "" {
		return target{id: project.NamedBy(token), port: agentapi.EnvdPort}, true, nil
	}
	// A browser's preflight names the headers to come, and carries none of them.
	preflight := r.Method == http.MethodOptions && r.Header.Get("Origin") != "" &&
		strings.Contains(strings.ToLower(r.Header.Get("Access-Control-Request-Headers")), strings.ToLower(sandboxHeader))
	return target{port: agentapi.EnvdPort}, preflight || r.URL.Path == "/files", nil
}

// parseHost reads PORT-ID.DOMAIN. Any domain is accepted, since the operator's DNS decides which names lead here.
func parseHost(host string) (target, bool) {
	label, _, _ := strings.Cut(host, ".")
	digits, id, _ := strings.Cut(strings.ToLower(label), "-")
	port, valid := parsePort(digits)
	if !valid || !ids.Valid(id) {
		return target{}, false
	}
	return target{id: id, port: port, ownOrigin: true}, true
}

func parsePort(digits string) (int, bool) {
	port, err := strconv.ParseUint(digits, 10, 16)
	return int(port), err == nil && port > 0
}
