package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"cubby/e2e/harness"
	"cubby/e2e/testnet"
	"cubby/internal/proto/agentapi"
	"cubby/internal/proto/rest"
)

const escalationProfiles = `
pool-size: 1
profiles:
  untrusted:
    escalation:
      fetcher: {decision: grant, max-duration: 10m}
      trusted: hold
  fetcher:
    allow-out: [listed.test]
    escalation:
      restricted: grant
  agent:
    gateway-api: true
    gateway-profiles: [untrusted]
    escalation:
      fetcher: grant
      trusted: hold
`

func wishFor(profile string, seconds int) rest.NewEscalation {
	return rest.NewEscalation{Profile: profile, Reason: "to fetch a package", DurationSeconds: seconds}
}

func (h *keyHolder) escalate(wish rest.NewEscalation, want rest.EscalationStatus) (e rest.Escalation) {
	h.t.Helper()
	if h.call("POST /api/escalations", wish, &e); e.Status != want {
		h.t.Fatalf("want %s, got %+v", want, e)
	}
	return e
}

// recorded requires an escalation's steps, each as "STATUS by WHOM".
func (h *keyHolder) recorded(id string, want ...string) (e rest.Escalation) {
	h.t.Helper()
	h.call("GET /api/escalations/"+id, nil, &e)
	var steps []string
	for _, step := range e.Steps {
		steps = append(steps, fmt.Sprintf("%s by %s", step.Status, strings.ReplaceAll(step.By, "key:"+h.name, "me")))
	}
	wantSame(h.t, strings.Join(steps, ", "), strings.Join(want, ", "))
	return e
}

func TestEscalations(t *testing.T) {
	t.Parallel()
	network := testnet.New(t)
	network.Serve("listed.test", testnet.Site())
	network.Serve("other.test", testnet.Site())
	server := network.Start(withProfiles(t, escalationProfiles))

	t.Run("policy grants a separate sandbox with the chosen files", func(t *testing.T) {
		user := newKeyHolder(t, server, "untrusted")
		source := user.make(nil)
		sum := user.run(source, `mkdir in; head -c 3M /dev/urandom >'in/a b'; touch empty private; cat in/* | sha256sum`)
		wish := wishFor("Fetcher", 600)
		wish.SourceSandboxID, wish.Files = source, []string{"/home/user/in/a b", "/home/user/empty"}
		e := user.escalate(wish, "granted")
		wantSame(t, user.run(e.SandboxID, `cat in/* | sha256sum; ls`), sum+"\nempty\nin")
		user.reaches(e.SandboxID, "listed.test", "listed.test", "other.test")
		user.reaches(source, "", "listed.test")

		user.call("POST /sandboxes/"+e.SandboxID+"/timeout", harness.JSON{"timeout": 3600}, nil)
		if end := user.detail(e.SandboxID).EndAt; !end.Equal(*e.ExpiresAt) {
			t.Errorf("the grant ends at %s, and its sandbox at %s", e.ExpiresAt, end)
		}
		user.isRefused("POST /sandboxes/"+e.SandboxID+"/fork", nil, 403, "no forks or snapshots")
		user.isRefused("POST /sandboxes/"+e.SandboxID+"/snapshots", nil, 403, "no forks or snapshots")
		user.isRefused("POST /sandboxes", harness.JSON{"profile": "fetcher"}, 403, "request an escalation")
		further := wishFor("restricted", 60)
		further.SourceSandboxID = e.SandboxID
		user.escalate(further, "denied")

		user.ok("escalation", "release", e.EscalationID, e.EscalationID)
		user.isRefused("GET /sandboxes/"+e.SandboxID, nil, 404, "was not found")
		user.recorded(e.EscalationID, "pending by me", "approved by policy", "granted by server", "released by me")
	})

	t.Run("a grant expires", func(t *testing.T) {
		user := newKeyHolder(t, server, "untrusted")
		e := user.escalate(wishFor("fetcher", 4), "granted")
		user.call("POST /sandboxes/"+e.SandboxID+"/pause", harness.JSON{"memory": false}, nil)
		awaitGone(t, server, e.SandboxID)
		user.recorded(e.EscalationID, "pending by me", "approved by policy", "granted by server", "expired by server")
	})

	t.Run("a person decides", func(t *testing.T) {
		admin, user, rival := theAdmin(t, server), newKeyHolder(t, server, "untrusted"), newKeyHolder(t, server, "trusted")
		wish := wishFor("trusted", 60)
		wish.Reason = "plain\x1b[2K"
		denied := user.escalate(wish, "pending").EscalationID
		admin.mentions(`plain\x1b[2K`, "escalation", "list", "--status", "pending")
		user.exits(1, "cannot approve it", "escalation", "approve", denied)
		rival.exits(1, "was not found", "escalation", "approve", denied)
		rival.listsNothing("GET /api/escalations")
		admin.ok("escalation", "deny", denied, "--note", "not today")
		admin.exits(1, "is denied, not pending", "escalation", "approve", denied)
		user.mentions("not today", "escalation", "info", denied)

		waiting := user.start("escalation", "request", "trusted", "--for", "1m", "--reason", "publish", "--wait")
		var pending []rest.Escalation
		harness.Eventually(t, func() error {
			if user.call("GET /api/escalations?status=pending", nil, &pending); len(pending) != 1 {
				return fmt.Errorf("pending: %v", pending)
			}
			return nil
		})
		admin.ok("escalation", "approve", pending[0].EscalationID)
		waiting.exits(0)
		e := user.recorded(pending[0].EscalationID, "pending by me", "approved by key:admin", "granted by server")
		user.reaches(e.SandboxID, "other.test", "other.test")
		user.call("DELETE /sandboxes/"+e.SandboxID, nil, nil)
		user.recorded(e.EscalationID, "pending by me", "approved by key:admin", "granted by server", "released by server")
	})

	t.Run("an admin does not approve its own", func(t *testing.T) {
		second := newKeyHolder(t, server)
		wish := wishFor("trusted", 60)
		wish.SourceSandboxID = second.make(harness.JSON{"profile": "untrusted"})
		route := "POST /api/escalations/" + second.escalate(wish, "pending").EscalationID
		second.isRefused(route+"/approve", nil, 403, "cannot approve it")
		second.isTold(route+"/release", "Withdrawn")
	})

	t.Run("what is refused, denied or fails leaves no sandbox", func(t *testing.T) {
		admin, user := theAdmin(t, server), newKeyHolder(t, server, "untrusted")
		own, others := user.make(nil), admin.make(nil)
		user.exits(1, "is given for 10m0s at most", "escalation", "request", "fetcher", "--for", "11m", "--reason", "x")
		user.exits(1, "No escalation leads from untrusted to agent", "escalation", "request", "agent", "--for", "1m", "--reason", "x")
		for cause, change := range harness.InOrder(map[string]func(*rest.NewEscalation){
			"reason is missing":     func(w *rest.NewEscalation) { w.Reason = " " },
			"2000 characters":       func(w *rest.NewEscalation) { w.Reason = strings.Repeat("x", 2001) },
			"the duration must be":  func(w *rest.NewEscalation) { w.DurationSeconds = 0 },
			"there is no profile":   func(w *rest.NewEscalation) { w.Profile = "root" },
			"needs sourceSandboxID": func(w *rest.NewEscalation) { w.Files = []string{"/a"} },
			"absolute path":         func(w *rest.NewEscalation) { w.SourceSandboxID, w.Files = own, []string{"/tmp/../a"} },
		}) {
			wish := wishFor("fetcher", 60)
			change(&wish)
			user.isRefused("POST /api/escalations", wish, 400, cause)
		}
		wish := wishFor("fetcher", 60)
		wish.SourceSandboxID, wish.Files = others, []string{"/no/such/file"}
		user.isRefused("POST /api/escalations", wish, 404, "was not found")
		wish.SourceSandboxID = own
		failed := user.escalate(wish, "failed")
		user.mentions(`cannot copy "/no/such/file"`, "escalation", "info", failed.EscalationID)
		admin.isRefused("GET /sandboxes/"+failed.SandboxID, nil, 404, "was not found")

		var last rest.Escalation
		for range 20 {
			last = user.escalate(wishFor("trusted", 60), "pending")
		}
		user.isRefused("POST /api/escalations", wishFor("trusted", 60), 429, "release one first")
		admin.ok("key", "revoke", user.name)
		admin.exits(1, "has been revoked", "escalation", "approve", last.EscalationID)
	})

	t.Run("a sandbox calls its gateway as itself", func(t *testing.T) { testGatewayAPI(t, server) })

	t.Run("of many who decide at once, one wins", func(t *testing.T) {
		user := newKeyHolder(t, server, "untrusted")
		e := user.escalate(wishFor("trusted", 60), "pending")
		var deciding sync.WaitGroup
		var wins atomic.Int32
		for _, verb := range []string{"approve", "approve", "deny", "approve", "deny", "approve"} {
			deciding.Go(func() {
				if reply, _ := server.Try(http.MethodPost, "/api/escalations/"+e.EscalationID+"/"+verb, nil); reply.Status != http.StatusConflict {
					wins.Add(1)
				}
			})
		}
		deciding.Wait()
		user.call("POST /api/escalations/"+e.EscalationID+"/release", nil, nil)
		if user.listsNothing("GET /v2/sandboxes"); wins.Load() != 1 {
			t.Errorf("%d won", wins.Load())
		}
	})

	t.Run("a crash keeps requests and grants, and undoes a half-made one", func(t *testing.T) {
		user := newKeyHolder(t, server, "untrusted")
		pending, granted := user.escalate(wishFor("trusted", 60), "pending"), user.escalate(wishFor("fetcher", 600), "granted")
		slow := wishFor("trusted", 600)
		slow.SourceSandboxID, slow.Files = user.make(nil), []string{"/home/user/large"}
		user.run(slow.SourceSandboxID, "truncate -s 1G large")
		half := user.escalate(slow, "pending").EscalationID
		go server.Try(http.MethodPost, "/api/escalations/"+half+"/approve", nil) //nolint:errcheck // The crash cuts it.
		harness.Eventually(t, func() error {
			var own []rest.SandboxDetail
			if user.call("GET /v2/sandboxes", nil, &own); len(own) < 3 {
				return errors.New("the copying has not begun")
			}
			return nil
		})
		server.Kill9(t)
		server.Restart(t)
		undone := user.recorded(half, "pending by me", "approved by key:admin", "failed by server")
		user.isTold("GET /sandboxes/"+undone.SandboxID+"/logs", "Killed")
		user.reaches(granted.SandboxID, "listed.test", "listed.test", "other.test")
		user.isTold("POST /api/escalations/"+granted.EscalationID+"/release", `"status":"released"`)
		theAdmin(t, server).isTold("POST /api/escalations/"+pending.EscalationID+"/approve", `"status":"granted"`)
	})
}

func testGatewayAPI(t *testing.T, server *harness.Server) {
	user := newKeyHolder(t, server, "agent", "untrusted")
	inside, plain := server.Connect(t, user.make(nil)), server.Connect(t, user.make(harness.JSON{"profile": "untrusted"}))
	ask := func(from *harness.Sandbox, route string, in any, want string, headers ...string) []byte {
		t.Helper()
		method, path, _ := strings.Cut(route, " ")
		body, _ := json.Marshal(in)
		script := fmt.Sprintf(`curl -sS -X %s 'http://%s%s' -H 'Content-Type: application/json' -d '%s'`, method, agentapi.GatewayIP, path, body)
		for _, header := range headers {
			script += " -H '" + header + "'"
		}
		got := from.Run(t, script)
		if !strings.Contains(got, want) {
			t.Fatalf("%s: want %q, got %s", route, want, got)
		}
		return []byte(got)
	}
	ask(plain, "POST /api/execute", harness.JSON{"command": "true"}, "does not offer the API")
	ask(inside, "POST /api/execute", harness.JSON{"command": "echo $((6*7))"}, `"stdout":"42\n"`)
	ask(inside, "GET /api/keys", nil, "takes an admin's key", "X-API-Key: "+harness.APIKey)
	ask(inside, "GET /sandboxes/"+plain.ID, nil, "was not found")
	ask(inside, "GET /files?path=/etc/hostname", nil, "was not found", "X-Access-Token: "+plain.AccessToken)
	ask(inside, "GET /volumecontent/x/dir?path=/", nil, "not offered at the gateway")

	var held, granted rest.Escalation
	user.must(json.Unmarshal(ask(inside, "POST /api/escalations", wishFor("trusted", 60), `"requester":"sandbox:`+inside.ID), &held))
	ask(inside, "POST /api/escalations/"+held.EscalationID+"/approve", nil, "cannot approve it")
	inside.Run(t, "echo carried >note")
	wish := wishFor("fetcher", 600)
	wish.Files = []string{"/home/user/note"}
	user.must(json.Unmarshal(ask(inside, "POST /api/escalations", wish, `"status":"granted"`), &granted))
	var access rest.Sandbox
	user.must(json.Unmarshal(ask(inside, "POST /sandboxes/"+granted.SandboxID+"/connect", nil, "envdAccessToken"), &access))
	ask(inside, "GET /files?path=note", nil, "carried", "X-Access-Token: "+access.EnvdAccessToken)

	inside.Kill(t)
	awaitGone(t, server, granted.SandboxID)
}
