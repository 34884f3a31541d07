package tenancy

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"cubby/e2e/harness"
	"cubby/e2e/harness/fixture"
	"cubby/e2e/harness/users"
	"cubby/e2e/testnet"
	"cubby/internal/proto/rest"
)

func TestEscalations(t *testing.T) {
	t.Parallel()
	network := testnet.New(t)
	network.Serve("listed.test", testnet.Site())
	network.Serve("other.test", testnet.Site())
	server := network.Start(users.WithProfiles(t, fixture.EscalationProfiles))

	t.Run("policy grants a separate sandbox with the chosen files", func(t *testing.T) {
		user := users.NewKeyHolder(t, server, "untrusted")
		source := user.CreateSandbox(nil)
		sum := user.Run(source, `mkdir in; head -c 3M /dev/urandom >'in/a b'; touch empty private; cat in/* | sha256sum`)
		request := fixture.EscalationRequest("Fetcher", 600)
		request.SourceSandboxID, request.Files = source, []string{"/home/user/in/a b", "/home/user/empty"}
		e := user.Escalate(request, "granted")
		harness.WantSame(t, user.Run(e.SandboxID, `cat in/* | sha256sum; ls`), sum+"\nempty\nin")
		user.Reaches(e.SandboxID, "listed.test", "listed.test", "other.test")
		user.Reaches(source, "", "listed.test")

		user.Call("POST /sandboxes/"+e.SandboxID+"/timeout", harness.JSON{"timeout": 3600}, nil)
		if end := user.Detail(e.SandboxID).EndAt; !end.Equal(*e.ExpiresAt) {
			t.Errorf("the grant ends at %s, and its sandbox at %s", e.ExpiresAt, end)
		}
		user.IsRefused("POST /sandboxes/"+e.SandboxID+"/fork", nil, 403, "no forks or snapshots")
		user.IsRefused("POST /sandboxes/"+e.SandboxID+"/snapshots", nil, 403, "no forks or snapshots")
		user.IsRefused("POST /sandboxes", harness.JSON{"profile": "fetcher"}, 403, "request an escalation")
		further := fixture.EscalationRequest("restricted", 60)
		further.SourceSandboxID = e.SandboxID
		user.Escalate(further, "denied")

		user.OK("escalation", "release", e.EscalationID, e.EscalationID)
		user.IsRefused("GET /sandboxes/"+e.SandboxID, nil, 404, "was not found")
		user.Recorded(e.EscalationID, "pending by me", "approved by policy", "granted by server", "released by me")
	})

	t.Run("a grant expires", func(t *testing.T) {
		user := users.NewKeyHolder(t, server, "untrusted")
		e := user.Escalate(fixture.EscalationRequest("fetcher", 4), "granted")
		user.Call("POST /sandboxes/"+e.SandboxID+"/pause", harness.JSON{"memory": false}, nil)
		harness.AwaitGone(t, server, e.SandboxID)
		user.Recorded(e.EscalationID, "pending by me", "approved by policy", "granted by server", "expired by server")
	})

	t.Run("a person decides", func(t *testing.T) {
		admin, user, rival := users.Admin(t, server), users.NewKeyHolder(t, server, "untrusted"),
			users.NewKeyHolder(t, server, "trusted")
		request := fixture.EscalationRequest("trusted", 60)
		request.Reason = "plain\x1b[2K"
		denied := user.Escalate(request, "pending").EscalationID
		admin.Mentions(`plain\x1b[2K`, "escalation", "list", "--status", "pending")
		user.Exits(1, "cannot approve it", "escalation", "approve", denied)
		rival.Exits(1, "was not found", "escalation", "approve", denied)
		rival.ListsNothing("GET /api/escalations")
		admin.OK("escalation", "deny", denied, "--note", "not today")
		admin.Exits(1, "is denied, not pending", "escalation", "approve", denied)
		user.Mentions("not today", "escalation", "info", denied)

		waiting := user.Start("escalation", "request", "trusted", "--for", "1m", "--reason", "publish", "--wait")
		var pending []rest.Escalation
		harness.Eventually(t, func() error {
			user.Call("GET /api/escalations?status=pending", nil, &pending)
			if len(pending) != 1 {
				return fmt.Errorf("pending: %v", pending)
			}
			return nil
		})
		admin.OK("escalation", "approve", pending[0].EscalationID)
		waiting.Exits(0)
		e := user.Recorded(pending[0].EscalationID, "pending by me", "approved by key:admin", "granted by server")
		user.Reaches(e.SandboxID, "other.test", "other.test")
		user.Call("DELETE /sandboxes/"+e.SandboxID, nil, nil)
		user.Recorded(e.EscalationID, "pending by me", "approved by key:admin", "granted by server", "released by server")
	})

	t.Run("an admin does not approve its own", func(t *testing.T) {
		second := users.NewKeyHolder(t, server)
		request := fixture.EscalationRequest("trusted", 60)
		request.SourceSandboxID = second.CreateSandbox(harness.JSON{"profile": "untrusted"})
		route := "POST /api/escalations/" + second.Escalate(request, "pending").EscalationID
		second.IsRefused(route+"/approve", nil, 403, "cannot approve it")
		second.Gets(route+"/release", "Withdrawn")
	})

	t.Run("what is refused, denied or fails leaves no sandbox", func(t *testing.T) {
		admin, user := users.Admin(t, server), users.NewKeyHolder(t, server, "untrusted")
		own, others := user.CreateSandbox(nil), admin.CreateSandbox(nil)
		user.Exits(1, "is given for 10m0s at most", "escalation", "request", "fetcher", "--for", "11m", "--reason", "x")
		user.Exits(1, "No escalation leads from untrusted to agent", "escalation", "request", "agent", "--for",
			"1m", "--reason", "x")
		for cause, change := range harness.InOrder(map[string]func(*rest.NewEscalation){
			"reason is missing":     func(w *rest.NewEscalation) { w.Reason = " " },
			"2000 characters":       func(w *rest.NewEscalation) { w.Reason = strings.Repeat("x", 2001) },
			"the duration must be":  func(w *rest.NewEscalation) { w.DurationSeconds = 0 },
			"there is no profile":   func(w *rest.NewEscalation) { w.Profile = "root" },
			"needs sourceSandboxID": func(w *rest.NewEscalation) { w.Files = []string{"/a"} },
			"absolute path":         func(w *rest.NewEscalation) { w.SourceSandboxID, w.Files = own, []string{"/tmp/../a"} },
		}) {
			request := fixture.EscalationRequest("fetcher", 60)
			change(&request)
			user.IsRefused("POST /api/escalations", request, 400, cause)
		}
		request := fixture.EscalationRequest("fetcher", 60)
		request.SourceSandboxID, request.Files = others, []string{"/no/such/file"}
		user.IsRefused("POST /api/escalations", request, 404, "was not found")
		request.SourceSandboxID = own
		failed := user.Escalate(request, "failed")
		user.Mentions(`cannot copy "/no/such/file"`, "escalation", "info", failed.EscalationID)
		admin.IsRefused("GET /sandboxes/"+failed.SandboxID, nil, 404, "was not found")

		var last rest.Escalation
		for range 20 {
			last = user.Escalate(fixture.EscalationRequest("trusted", 60), "pending")
		}
		user.IsRefused("POST /api/escalations", fixture.EscalationRequest("trusted", 60), 429, "release one first")
		admin.OK("key", "revoke", user.Name)
		admin.Exits(1, "has been revoked", "escalation", "approve", last.EscalationID)
	})

	t.Run("a sandbox calls its gateway as itself", func(t *testing.T) { fixture.CheckGatewayAPI(t, server) })

	t.Run("of many who decide at once, one wins", func(t *testing.T) {
		user := users.NewKeyHolder(t, server, "untrusted")
		e := user.Escalate(fixture.EscalationRequest("trusted", 60), "pending")
		var deciding sync.WaitGroup
		var wins atomic.Int32
		for _, verb := range []string{"approve", "approve", "deny", "approve", "deny", "approve"} {
			deciding.Go(func() {
				if reply, _ := server.Try(http.MethodPost, "/api/escalations/"+e.EscalationID+"/"+verb,
					nil); reply.Status != http.StatusConflict {
					wins.Add(1)
				}
			})
		}
		deciding.Wait()
		user.Call("POST /api/escalations/"+e.EscalationID+"/release", nil, nil)
		user.ListsNothing("GET /v2/sandboxes")
		if wins.Load() != 1 {
			t.Errorf("%d won", wins.Load())
		}
	})

	t.Run("a crash keeps requests and grants, and undoes a half-made one", func(t *testing.T) {
		user := users.NewKeyHolder(t, server, "untrusted")
		pending, granted := user.Escalate(fixture.EscalationRequest("trusted", 60), "pending"),
			user.Escalate(fixture.EscalationRequest("fetcher", 600), "granted")
		slow := fixture.EscalationRequest("trusted", 600)
		slow.SourceSandboxID, slow.Files = user.CreateSandbox(nil), []string{"/home/user/large"}
		user.Run(slow.SourceSandboxID, "truncate -s 1G large")
		half := user.Escalate(slow, "pending").EscalationID
		go server.Try(http.MethodPost, "/api/escalations/"+half+"/approve", nil) //nolint:errcheck // The crash cuts it.
		harness.Eventually(t, func() error {
			var own []rest.SandboxDetail
			user.Call("GET /v2/sandboxes", nil, &own)
			if len(own) < 3 {
				return errors.New("the copying has not begun")
			}
			return nil
		})
		server.Kill9(t)
		server.Restart(t)
		undone := user.Recorded(half, "pending by me", "approved by key:admin", "failed by server")
		user.Gets("GET /sandboxes/"+undone.SandboxID+"/logs", "Killed")
		user.Reaches(granted.SandboxID, "listed.test", "listed.test", "other.test")
		user.Gets("POST /api/escalations/"+granted.EscalationID+"/release", `"status":"released"`)
		users.Admin(t, server).Gets("POST /api/escalations/"+pending.EscalationID+"/approve", `"status":"granted"`)
	})
}
