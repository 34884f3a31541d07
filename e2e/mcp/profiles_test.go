package mcp

import (
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"cubby/e2e/harness"
	"cubby/e2e/testnet"
	"cubby/internal/proto/rest"
	"cubby/internal/util/ids"
)

func startServer(t *testing.T, network *testnet.Network) *harness.Server {
	config := filepath.Join(t.TempDir(), "cubby.yaml")
	must(t, os.WriteFile(config, []byte("profiles:\n  notebook:\n    template: "+interpreterTemplate+"\n"), 0o600))
	return network.Start(harness.Options{
		Templates: []string{interpreterTemplate}, Flags: []string{"--config", config, "--pool-size", "1"},
	})
}

func newKey(a agent, profile string) string {
	var key rest.Key
	a.server.Call(a.T, http.MethodPost, "/api/keys", rest.NewKey{Name: ids.New(), Profiles: []string{profile}}, &key)
	return key.Key
}

func escalation(a agent) {
	outside := a.reconnect(a.T, access{key: newKey(a, "untrusted")})
	box := outside.create(nil)
	box.sh("echo draft >notes")
	reach := "getent hosts " + gitHost + " >/dev/null && echo online || echo offline"
	a.equal(box.sh(reach), "offline\n")
	ask := func() args {
		asked := box.call("request_escalation", args{
			"profile": "trusted", "reason": "to push", "durationMs": 600_000, "files": []string{"/home/user/notes"},
		})
		return args{"escalationId": asked.has(args{"status": "pending"}).str("escalationId")}
	}
	decide := func(which args, verdict string) {
		a.server.Call(a.T, http.MethodPost, "/api/escalations/"+which["escalationId"].(string)+"/"+verdict,
			args{"note": "my word"}, nil)
	}

	first, second := ask(), ask()
	decide(first, "deny")
	outside.call("escalation_status", first).has(args{"status": "denied", "note": "my word", "sandboxId": nil})
	decide(second, "approve")
	granted := outside.in(outside.call("escalation_status", second).has(args{"status": "granted"}).str("sandboxId"))
	a.equal(granted.sh("cat notes; "+reach), "draft\nonline\n")
	outside.call("release_escalation", second).has(args{"status": "released"})
	granted.fails("sandbox_info", nil, "not found")
}

func limitedKey(a agent) {
	admins := a.create(nil)
	limited := a.reconnect(a.T, access{key: newKey(a, "notebook")})
	limited.in(admins.sandbox).fails("sandbox_exec", args{"command": "true"}, "not found")
	limited.call("sandbox_list", nil).says("No sandboxes")
	limited.fails("sandbox_create", args{"templateId": "base"}, "allows only the template")
	limited.create(nil).call("sandbox_info", nil).has(args{"templateId": interpreterTemplate})
}
