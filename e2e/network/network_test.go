package network

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"cubby/e2e/harness"
	"cubby/e2e/harness/fixture"
	"cubby/e2e/harness/users"
	"cubby/e2e/testnet"
	"cubby/internal/proto/agentapi"
	"cubby/internal/proto/rest"
)

func TestNetworkWithTheSDKs(t *testing.T) {
	t.Parallel()
	t.Run("JavaScript", func(t *testing.T) {
		t.Parallel()
		fixture.NewWorld(t, harness.Options{}).Cubby.NodeTest(t, "network")
	})
	t.Run("Python", func(t *testing.T) {
		t.Parallel()
		fixture.NewWorld(t, harness.Options{}).Cubby.Pytest(t, "newest", "network")
	})
}

func TestNetworkThroughASandboxsLife(t *testing.T) {
	t.Parallel()
	w := fixture.NewWorld(t, harness.Options{Flags: []string{"--pool-size", "1"}})
	server := w.Cubby
	server.Call(t, http.MethodPost, "/secrets", harness.JSON{"name": "key", "value": "the key"}, nil)
	strict := fixture.AllowOnly("api.test")
	strict["rules"] = fixture.SetsHeader("X-Key", "${e2b.secrets.key}", "api.test")
	requireStrict := func(t *testing.T, sandbox *harness.Sandbox) {
		t.Helper()
		harness.WantOutput(t, sandbox,
			`curl -sS 'https://api.test/header/x-key?spread' | tr -d '~'; `+
				`curl -sm 20 http://198.51.100.66 || echo " and no more"`, "the key and no more")
	}
	awaitPool := func(t *testing.T) {
		harness.Eventually(t, func() error {
			var pools []rest.Pool
			server.Call(t, http.MethodGet, "/api/pools", nil, &pools)
			if len(pools) == 0 || pools[0].Ready == 0 {
				return errors.New("the pool is empty")
			}
			return nil
		})
	}

	t.Run("a pooled sandbox has its own policy, and no earlier one", func(t *testing.T) {
		awaitPool(t)
		requireStrict(t, w.Create(t, strict))
		awaitPool(t)
		harness.WantOutput(t, w.Create(t, nil), "curl -sS https://api.test/header/x-key http://other.test",
			"hello from other.test")
	})

	t.Run("the policy outlasts a pause, a fork, a crash and a restart", func(t *testing.T) {
		sandbox := w.Create(t, nil)
		path := "/sandboxes/" + sandbox.ID
		server.Call(t, http.MethodPut, path+"/network", strict, nil)
		// It would get through if a machine ever ran for a moment without its policy.
		sandbox.Run(t, `nohup bash -c 'while :; do echo >/dev/udp/198.51.100.66/7; sleep .02; done' >/dev/null 2>&1 &`)
		requireStrict(t, sandbox)
		server.Call(t, http.MethodPost, path+"/pause", nil, nil)
		requireStrict(t, server.Connect(t, sandbox.ID))

		var forks []struct{ Sandbox harness.Sandbox }
		server.Call(t, http.MethodPost, path+"/fork", harness.JSON{"count": 1, "timeout": 3600}, &forks)
		fork := server.Connect(t, forks[0].Sandbox.ID)
		requireStrict(t, fork)
		server.Call(t, http.MethodPut, "/sandboxes/"+fork.ID+"/network", fixture.AllowOnly("other.test"), nil)

		server.Kill9(t)
		server.Restart(t)
		requireStrict(t, sandbox)
		requireReach(t, fork, outcomes{"https://other.test": "open", "https://api.test": "closed"})
		fork.Kill(t)
		server.Restart(t)
		requireStrict(t, sandbox)
		server.Call(t, http.MethodPost, path+"/pause", harness.JSON{"memory": false}, nil)
		requireStrict(t, server.Connect(t, sandbox.ID))
	})

	t.Run("a connection that a pause or a crash broke fails, and does not hang", func(t *testing.T) {
		sandbox := w.Create(t, nil)
		for _, interrupt := range []func(){
			func() {
				server.Call(t, http.MethodPost, "/sandboxes/"+sandbox.ID+"/pause", nil, nil)
				server.Connect(t, sandbox.ID)
			},
			func() { server.Kill9(t); server.Restart(t) },
		} {
			sandbox.Run(t,
				`rm -f out; (curl -sN http://open.test/stream; echo failed) >out 2>&1 & until grep -qs first out; `+
					`do sleep .05; done`)
			interrupt()
			harness.WantOutput(t, sandbox, `timeout 60 sh -c 'until grep -q failed out; do sleep .05; done'; cat out`,
				"first\nfailed")
		}
	})

	t.Run("a connection that is begun while the server is down waits for it", func(t *testing.T) {
		sandbox := w.Create(t, nil)
		sandbox.Run(t, `exec 3<>/dev/tcp/open.test/7; echo >&3; read <&3; (cat <&3; curl -sN `+w.Open.IP+
			`/stream || echo refused) >out 2>/dev/null &`)
		server.Kill9(t)
		server.Restart(t)
		harness.WantOutput(t, sandbox, `timeout 60 sh -c 'until test -s out; do sleep .05; done'; cat out`, "first")
	})

	t.Run("neither a neighbour nor the API can be reached", func(t *testing.T) {
		neighbour := w.Create(t, nil)
		neighbour.Run(t, `echo hello >index.html; nohup python3 -m http.server 8000 >/dev/null 2>&1 & until curl -s `+
			agentapi.GuestIP+`:8000; do sleep .05; done`)
		port := server.URL[strings.LastIndex(server.URL, ":"):]
		requireReach(t, w.Create(t, nil), outcomes{
			"http://" + agentapi.GuestIP + ":8000":   "closed",
			"http://" + agentapi.GatewayIP + ":8000": "closed",
			"tcp://" + agentapi.GatewayIP + port:     "closed",
		})
		script := fmt.Sprintf(`for host in %s %s; do curl -sm 20 -o /dev/null -w '%%{http_code} ' `+
			`http://$host%s/health; done; true`, agentapi.GatewayIP, testnet.ServerIP, port)
		harness.WantOutput(t, neighbour, script, "000 000")
	})

	t.Run("root in the sandbox gains nothing", func(t *testing.T) {
		sandbox := w.Create(t, fixture.AllowOnly("open.test"))
		sandbox.Run(t,
			`echo "198.51.100.66 open.test" | sudo tee -a /etc/hosts; `+
				`echo "nameserver 198.51.100.53" | sudo tee /etc/resolv.conf`)
		requireReach(t, sandbox, outcomes{
			"https://open.test": "open", "tcp://open.test:7": "closed", "dns://leak-12.test": "closed",
		})
	})

	users.CLICases(t, server)("cubby sandbox network says what was tried, and why", func(t *testing.T, u *users.CLI) {
		id := u.Create("--allow", "open.test,private.test")
		u.Inside(id, `for url in https://open.test http://leak-13.test http://private.test http://198.51.100.66 `+
			`http://198.51.100.66; do curl -s $url; done; true`)
		u.OK("sandbox", "kill", id)
		var decisions []rest.NetworkDecision
		u.JSON(&decisions, "sandbox", "network", id)
		for _, want := range []rest.NetworkDecision{
			{
				Protocol: "tls", Host: "open.test", Address: w.Open.Addr(443), Allowed: true,
				Reason: "allowOut has open.test", Count: 1,
			},
			{Protocol: "dns", Host: "leak-13.test", Reason: "not in allowOut", Count: 1},
			{Protocol: "dns", Host: "private.test", Reason: "private", Count: 1},
			{Protocol: "tcp", Address: "198.51.100.66:80", Reason: "not in allowOut", Count: 2},
		} {
			if !slices.ContainsFunc(decisions, func(got rest.NetworkDecision) bool {
				return got.Protocol == want.Protocol && got.Host == want.Host && got.Address == want.Address &&
					got.Allowed == want.Allowed && strings.Contains(got.Reason, want.Reason) && got.Count >= want.Count
			}) {
				t.Errorf("%+v is not among %+v", want, decisions)
			}
		}
		if table := u.OK("sandbox", "network", "--denied", id); !strings.Contains(table, "leak-13.test") ||
			strings.Contains(table, "open.test") {
			t.Errorf("the denials are shown as\n%s", table)
		}
	})
}

func TestNetworkBehindAProxy(t *testing.T) {
	t.Parallel()
	w := fixture.NewWorld(t, harness.Options{Env: []string{
		"HTTP_PROXY=http://ann:proxy-password@10.99.0.1:3128", "HTTPS_PROXY=http://ann:proxy-password@10.99.0.1:3128",
		"NO_PROXY=other.test",
	}})
	proxy := w.HostAt("10.99.0.1").ServeHTTPProxy(3128, testnet.Login{Username: "ann", Password: "proxy-password"})
	sandbox := w.Create(t, harness.JSON{"rules": fixture.SetsHeader("X-Key", "k", "api.test")})
	requireReach(t, sandbox, outcomes{
		"https://hidden.test": "open", "http://hidden.test": "open", "tcp://192.0.2.1:7": "open", "https://other.test": "open",
		"http://private.test": "closed", "tcp://10.77.0.1:7": "closed", "http://10.99.0.1:3128": "closed",
		"http://private.test at=198.51.100.10": "closed", "https://private.test at=198.51.100.10": "closed",
	})
	harness.WantOutput(t, sandbox,
		"curl -sS https://api.test/header/x-key http://open.test/header/proxy-authorization; env | grep -i _proxy || true", "k")
	requireReach(t, w.Create(t, fixture.AllowOnly("hidden.test")), outcomes{
		"https://hidden.test": "open", "https://open.test": "closed", "http://hidden.test host=open.test": "closed",
	})
	targets := proxy.Targets()
	if !slices.Contains(targets, "api.test:443") || slices.Contains(targets, "other.test:443") ||
		slices.Contains(targets, w.Other.Addr(443)) {
		t.Errorf("the proxy was asked for %v", targets)
	}
	if strings.Contains(w.Cubby.Log(), "proxy-password") {
		t.Error("the proxy's password is in the log")
	}
}
