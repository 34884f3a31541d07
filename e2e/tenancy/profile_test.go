package tenancy

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"go.yaml.in/yaml/v3"

	"cubby/e2e/harness"
	"cubby/e2e/harness/users"
	"cubby/e2e/testnet"
	"cubby/internal/proto/rest"
)

const testProfiles = `
pool-size: 1
profiles:
  restricted:
    allow-out: [listed.test, also.test]
  small:
    template: base
    runtime: gvisor
    cpus: 1
    memory-mb: 256
    max-lifetime: 10m
    pool-size: 1
    volumes: [shared]
  brief:
    max-lifetime: 6s
  golden:
    template: golden
  model:
    allow-out: [listed.test, also.test]
    secrets: [bound, loose]
    headers:
      listed.test:
        Authorization: Bearer ${e2b.secrets.loose}
`

func ruleFor(host, secret string) harness.JSON {
	return harness.JSON{
		"rules": harness.JSON{
			host: []harness.JSON{
				{"transform": harness.JSON{"headers": harness.JSON{"Authorization": "${e2b.secrets." + secret + "}"}}},
			},
		},
	}
}

func TestProfiles(t *testing.T) {
	t.Parallel()
	network := testnet.New(t)
	listed, also := network.Serve("listed.test", testnet.Site()), network.Serve("also.test", testnet.Site())
	other := network.Serve("other.test", testnet.Site())
	network.Serve("mirror.test", testnet.Site())
	options := users.WithProfiles(t, testProfiles)
	options.Env = []string{"PIP_INDEX_URL=http://mirror.test/simple"}
	server := network.Start(options)
	hosts := []string{"listed.test", "also.test", "mirror.test", "other.test"}

	t.Run("keys are made, listed and revoked", func(t *testing.T) {
		admin, user := users.Admin(t, server), users.NewCLI(t, server)
		key := admin.OK("key", "create", "Agent", "--profile", "Small,untrusted")
		user.Env = []string{"CUBBY_API_KEY=" + key}
		if list := admin.OK("key", "list"); !regexp.MustCompile(`agent +small,untrusted`).MatchString(list) ||
			strings.Contains(admin.OK("--json", "key", "list"), key) {
			t.Errorf("the list is %s", list)
		}
		var profiles []rest.Profile
		user.JSON(&profiles, "profile", "list")
		if len(profiles) != 2 || profiles[0].MemoryMB != 256 {
			t.Errorf("its profiles are %+v", profiles)
		}
		user.Prints("1", "run", "--", "nproc")
		user.Exits(1, "takes an admin's key", "key", "create", "mine", "--admin")
		admin.Exits(1, "either --profile or --admin", "key", "create", "x")
		admin.Exits(1, `there is no profile "tiny"`, "key", "create", "x", "--profile", "tiny")
		admin.Exits(1, "cannot name a key", "key", "create", "a:b", "--admin")
		admin.Exits(1, "cannot be revoked", "key", "revoke", "admin")
		admin.OK("key", "revoke", "agent")
		user.Exits(1, "not one of this server's", "sandbox", "list")
		admin.Exits(1, "there is, or was, a key named agent", "key", "create", "agent", "--admin")
	})

	t.Run("the shipped profiles, through the SDK", func(t *testing.T) {
		const script = `
import sys
from e2b import Sandbox
with Sandbox.create() as sandbox:
    print(*[host for host in sys.argv[1:]
            if sandbox.commands.run(f"curl -sm 30 http://{host}/ || true").stdout == "hello from " + host])`
		for name, want := range map[string][]string{"untrusted": nil, "restricted": hosts[:3], "trusted": hosts} {
			cmd := server.Command(harness.Python(t, "newest"), append([]string{"-c", script}, hosts...)...)
			cmd.Env = append(cmd.Env, users.NewKeyHolder(t, server, name).Env...)
			if got := harness.Run(t, cmd); got.ExitCode != 0 || !slices.Equal(strings.Fields(got.Stdout), want) {
				t.Errorf("%s: want %v, got %s", name, want, got)
			}
		}
	})

	t.Run("an admin has E2B's defaults unless it names a profile", func(t *testing.T) {
		admin := users.Admin(t, server)
		free := admin.CreateSandbox(harness.JSON{"runtime": "gVisor"})
		admin.Reaches(free, "other.test", "other.test")
		if got := admin.Detail(free); got.Profile != "" || got.Creator != "key:admin" {
			t.Errorf("got %+v", got)
		}
		admin.IsRefused("POST /sandboxes", harness.JSON{"runtime": "runc"}, 400, "there are container, gvisor, microvm")
		admin.IsRefused("POST /sandboxes", harness.JSON{"profile": "small", "memoryMB": 512}, 403, "profile_forbids")
		admin.IsRefused("POST /sandboxes", harness.JSON{"profile": "huge"}, 400, "there is no profile")
	})

	t.Run("the network narrows and never widens", func(t *testing.T) {
		user := users.NewKeyHolder(t, server, "restricted")
		id := user.CreateSandbox(harness.JSON{
			"network": harness.JSON{"allowOut": []string{"also.test"}, "denyOut": []string{"0.0.0.0/0"}},
		})
		user.Reaches(id, "also.test", hosts...)
		for _, wider := range []harness.JSON{
			{"allowOut": []string{"other.test"}, "denyOut": []string{"0.0.0.0/0"}},
			{"allowOut": []string{"*.listed.test"}, "denyOut": []string{"0.0.0.0/0"}},
			{"allowOut": []string{other.IP}},
			{"allowOut": []string{"listed.test"}, "denyOut": []string{"0.0.0.0/0"}, "dnsServers": []string{other.IP}},
			{"egressProxy": harness.JSON{"address": other.Addr(1080)}},
		} {
			user.IsRefused("POST /sandboxes", harness.JSON{"network": wider}, 403, "profile restricted")
			user.IsRefused("PUT /sandboxes/"+id+"/network", wider, 403, "profile restricted")
		}
		user.Call("PUT /sandboxes/"+id+"/network", harness.JSON{"allow_internet_access": true}, nil)
		var forks []rest.ForkResult
		user.Call("POST /sandboxes/"+id+"/fork", nil, &forks)
		fork := forks[0].Sandbox.SandboxID
		user.Call("POST /sandboxes/"+fork+"/pause", nil, nil)
		user.Reaches(fork, strings.Join(hosts[:3], " "), append(hosts, other.IP)...)
		user.IsRefused("PUT /sandboxes/"+fork+"/network", harness.JSON{"allowOut": []string{other.IP}}, 403, "profile restricted")
		user.Call("DELETE /sandboxes/"+fork, nil, nil)
	})

	t.Run("secrets", func(t *testing.T) {
		admin, user, trusted := users.Admin(t, server), users.NewKeyHolder(t, server, "model"),
			users.NewKeyHolder(t, server, "trusted")
		admin.Call("POST /secrets", harness.JSON{"name": "loose", "value": "for-the-model"}, nil)
		admin.Call("POST /secrets", harness.JSON{"name": "bound", "value": "for-also", "hosts": []string{"also.test"}}, nil)
		admin.Call("POST /secrets", harness.JSON{"name": "unlisted", "value": "not-yours", "hosts": []string{"also.test"}}, nil)
		lastSent := func(host *testnet.Host) string {
			return host.Requests()[len(host.Requests())-1].Header.Get("Authorization")
		}
		id := user.CreateSandbox(nil)
		user.Run(id, "curl -fsS https://listed.test/")
		harness.WantSame(t, lastSent(listed), "Bearer for-the-model")
		user.IsRefused("PUT /sandboxes/"+id+"/network", ruleFor("also.test", "loose"), 403, "bound to no host")
		user.IsRefused("PUT /sandboxes/"+id+"/network", ruleFor("also.test", "unlisted"), 403, "does not list")
		trusted.IsRefused("POST /sandboxes", harness.JSON{"network": ruleFor("also.test", "loose")}, 403, "bound to no host")
		trusted.Run(trusted.CreateSandbox(harness.JSON{"network": ruleFor("also.test", "bound")}), "curl -fsS https://also.test/")
		harness.WantSame(t, lastSent(also), "for-also")
	})

	t.Run("template, size, volumes and pool", func(t *testing.T) {
		admin, user := users.Admin(t, server), users.NewKeyHolder(t, server, "small")
		admin.Call("POST /volumes", harness.JSON{"name": "shared", "sizeMB": 64}, nil)
		admin.Call("POST /volumes", harness.JSON{"name": "private", "sizeMB": 64}, nil)
		for cause, wider := range harness.InOrder(map[string]harness.JSON{
			"may not use the profile trusted": {"profile": "trusted"},
			"that is 2 CPUs":                  {"cpuCount": 2},
			"257 MB of memory":                {"memoryMB": 257},
			"99999 MB of disk":                {"diskSizeMB": 99999},
			"512 MB of memory":                {"size": "small"},
			"allows 10m0s at most":            {"timeout": 601},
			"does not allow the volume":       {"volumeMounts": []harness.JSON{{"name": "private", "path": "/data"}}},
		}) {
			user.IsRefused("POST /sandboxes", wider, 403, cause)
		}
		harness.Eventually(t, func() error {
			var pools []rest.Pool
			admin.Call("GET /api/pools", nil, &pools)
			if !slices.ContainsFunc(pools, func(p rest.Pool) bool { return p.MemoryMB == 256 && p.Ready == 1 && p.Target == 1 }) {
				return fmt.Errorf("the pools are %+v", pools)
			}
			return nil
		})
		id := user.CreateSandbox(harness.JSON{"volumeMounts": []harness.JSON{{"name": "shared", "path": "/data"}}})
		user.Run(id, "touch /data/mine")
		user.Call("POST /sandboxes/"+id+"/timeout", harness.JSON{"timeout": 3600}, nil)
		user.Call("POST /sandboxes/"+id+"/pause", harness.JSON{"memory": false}, nil)
		user.IsRefused("POST /sandboxes/"+id+"/resume", harness.JSON{"memoryMB": 512}, 403, "512 MB of memory")
		user.Call("POST /sandboxes/"+id+"/resume", harness.JSON{"memoryMB": 200, "timeout": 3600}, nil)
		if got := user.Detail(id); got.Profile != "small" || got.CPUCount != 1 || got.MemoryMB != 200 ||
			got.EndAt.Sub(got.StartedAt) > 10*time.Minute {
			t.Errorf("got %+v", got)
		}
	})

	t.Run("nothing outlives the longest lifetime", func(t *testing.T) {
		user := users.NewKeyHolder(t, server, "brief")
		paused := user.CreateSandbox(nil)
		user.Call("POST /sandboxes/"+paused+"/pause", harness.JSON{"memory": false}, nil)
		running := user.CreateSandbox(harness.JSON{"autoPause": true, "autoResume": harness.JSON{"enabled": true}})
		user.Call("POST /sandboxes/"+running+"/connect", harness.JSON{"timeout": 3600}, nil)
		if user.Detail(paused).ExpiresAt == nil {
			t.Error("the paused one would be kept for ever")
		}
		harness.AwaitGone(t, server, running)
		user.IsRefused("POST /sandboxes/"+paused+"/connect", nil, 404, "was not found")
	})

	t.Run("snapshots stay with their key and profile", func(t *testing.T) {
		admin, user, rival := users.Admin(t, server), users.NewKeyHolder(t, server, "untrusted", "trusted", "golden"),
			users.NewKeyHolder(t, server, "untrusted")
		save := func(h *users.KeyHolder, id, name string) {
			h.Call("POST /sandboxes/"+id+"/snapshots", harness.JSON{"name": name, "memory": false}, nil)
		}
		weak, strong, rivals := user.CreateSandbox(nil), user.CreateSandbox(harness.JSON{"profile": "trusted"}),
			rival.CreateSandbox(nil)
		save(user, weak, "weak")
		save(user, strong, "strong")
		user.Call("POST /api/sandboxes/"+weak+"/rollback", harness.JSON{"snapshotID": "weak"}, nil)
		user.Reaches(weak, "", "other.test")
		user.IsRefused("POST /sandboxes", harness.JSON{"templateID": "strong"}, 403, "taken under the profile trusted")
		user.IsRefused("POST /api/sandboxes/"+weak+"/rollback", harness.JSON{"snapshotID": "strong"}, 403,
			"taken under the profile trusted")

		rival.IsRefused("POST /sandboxes", harness.JSON{"templateID": "weak"}, 404, "was not found")
		rival.IsRefused("POST /api/sandboxes/"+rivals+"/rollback", harness.JSON{"snapshotID": "weak"}, 404, "was not found")
		rival.IsRefused("GET /api/sandboxes/"+rivals+"/diff?since=weak", nil, 404, "was not found")
		rival.IsRefused("POST /sandboxes/"+rivals+"/snapshots", harness.JSON{"name": "weak", "memory": false}, 409,
			"another key's snapshot")
		rival.IsRefused("DELETE /templates/weak", nil, 404, "was not found")
		rival.ListsNothing("GET /snapshots")

		save(rival, rivals, "golden")
		user.IsRefused("POST /sandboxes", harness.JSON{"profile": "golden"}, 403, "a snapshot that no admin took")
		rival.Call("DELETE /templates/golden", nil, nil)
		user.Run(strong, "echo gold >mark")
		save(admin, strong, "golden")
		harness.WantSame(t, user.Run(user.CreateSandbox(harness.JSON{"profile": "golden"}), "cat mark"), "gold")
		user.IsRefused("POST /sandboxes", harness.JSON{"profile": "golden", "templateID": "base"}, 403,
			"allows only the template golden")
		user.IsRefused("DELETE /templates/golden", nil, 404, "was not found")
	})

	t.Run("every route keeps a key from what is not its own", func(t *testing.T) {
		owner, user := users.NewKeyHolder(t, server, "trusted", "untrusted"), users.NewKeyHolder(t, server, "untrusted")
		id := owner.CreateSandbox(harness.JSON{"profile": "untrusted"}, "Idempotency-Key", "same")
		for _, route := range describedRoutes(t) {
			filled := regexp.MustCompile(`\{.*?\}`).ReplaceAllString(strings.ReplaceAll(route, "{sandboxID}", id), "1")
			switch {
			case strings.Contains(route, "{sandboxID}"):
				user.IsRefused(filled, nil, 404, "was not found")
			case strings.Contains(route, "/aliases/"): // To the SDKs, a 403 means that the template exists.
				user.IsRefused(filled, nil, 400, "takes an admin's key")
			case regexp.MustCompile(`/(secrets|volumes|keys|pools|builds|files|tags)\b|^(POST|PATCH) `+
				`.*/templates\b`).MatchString(route) && !strings.Contains(route, "/api/tasks"):
				user.IsRefused(filled, nil, 403, "takes an admin's key")
			}
		}
		for _, list := range []string{"GET /sandboxes", "GET /v2/sandboxes"} {
			user.ListsNothing(list)
			owner.Gets(list, id)
		}
		if user.CreateSandbox(harness.JSON{"profile": "untrusted"}, "Idempotency-Key", "same") == id {
			t.Error("another key's Idempotency-Key gave its sandbox")
		}
		owner.Call("DELETE /sandboxes/"+id, nil, nil)
		owner.Gets("GET /sandboxes/"+id+"/logs", "Killed")
		user.IsRefused("GET /sandboxes/"+id+"/logs", nil, 404, "was not found")
	})
}

// describedRoutes lists every "METHOD /path" of the OpenAPI files.
func describedRoutes(t *testing.T) (routes []string) {
	files, _ := filepath.Glob(harness.Path(t, "api", "openapi", "*.yaml"))
	for _, file := range files {
		var document struct{ Paths map[string]map[string]any }
		content, err := os.ReadFile(file)
		if err == nil {
			err = yaml.Unmarshal(content, &document)
		}
		if err != nil {
			t.Fatal(err)
		}
		for path, operations := range document.Paths {
			delete(operations, "parameters")
			for method := range operations {
				routes = append(routes, strings.ToUpper(method)+" "+path)
			}
		}
	}
	if !slices.Contains(routes, http.MethodPost+" /sandboxes/{sandboxID}/fork") {
		t.Fatalf("the routes are %v", routes)
	}
	slices.Sort(routes)
	return routes
}
