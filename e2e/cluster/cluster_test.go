//go:build cluster

package cluster

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"cubby/e2e/harness"
	"cubby/e2e/harness/fixture"
	"cubby/e2e/harness/users"
	"cubby/e2e/testnet"
	"cubby/internal/proto/rest"
	"cubby/internal/storage/db/seal"
)

func TestClusterAsOneServer(t *testing.T) {
	t.Parallel()
	options := users.WithProfiles(t, fixture.EscalationProfiles)
	options.Flags = append(options.Flags, "--cache-mb", "0", "--overcommit", "4")
	c := startCluster(t, options)
	for _, each := range []struct {
		name  string
		check func(*testing.T, *cluster)
	}{
		{"creates take warm pools, and then spread", clusterPlacement},
		{"ports, WebSockets and tunnels pass through any node", clusterIngress},
		{"quotas and idempotency keys hold across nodes", clusterQuotas},
		{"templates and snapshots serve every node", clusterTemplates},
		{"a sandbox is placed with its volumes", clusterVolumes},
		{"a pause that has failed uploads nothing", clusterFailedPause},
		{"every node signs with the same CA", clusterCA},
		{"tasks and sessions keep their order", clusterTasks},
		{
			"a sandbox calls its gateway as itself, and escalates",
			func(t *testing.T, c *cluster) { fixture.CheckGatewayAPI(t, c.front) },
		},
		{"a resume leaves a node that is full", clusterRoom},
		{"memory waits for a CPU that has its features", clusterCPUs},
		{"the console shows the nodes", func(t *testing.T, c *cluster) { c.front.NodeTest(t, "cluster") }},
		{"a node that would disagree does not start", clusterStartErrors},
	} {
		t.Run(each.name, func(t *testing.T) {
			defer c.killAll(t)
			each.check(t, c)
		})
	}
}

func clusterPlacement(t *testing.T, c *cluster) {
	entry := c.nodes[0]
	var pools []rest.Pool
	harness.Eventually(t, func() error {
		entry.Call(t, "GET", "/api/pools", nil, &pools)
		if len(pools) != 1 || pools[0].Ready != 3 {
			return fmt.Errorf("the pools are %+v", pools)
		}
		return nil
	})
	// No node has more than one ready, and those that want none go by load.
	for _, fresh := range []bool{false, true} {
		var creating sync.WaitGroup
		for range 3 {
			creating.Go(func() {
				if reply, err := entry.Try("POST", "/api/sandboxes",
					harness.JSON{"templateID": "base", "fresh": fresh}); err != nil || reply.Status != 201 {
					t.Error(reply, err)
				}
			})
		}
		creating.Wait()
		used := map[string]bool{}
		for _, id := range c.front.List(t)[:3] {
			used[c.describe(t, id).Node] = true
		}
		if len(used) < 2 {
			t.Errorf("the sandboxes are on %v", used)
		}
	}
	users.NewCLI(t, c.front).Mentions("10.77.0.13:8788", "node", "list")
}

func clusterIngress(t *testing.T, c *cluster) {
	private := fixture.NewPreview(t, c.front, harness.JSON{
		"network": harness.JSON{"allowPublicTraffic": false, "exposeLocalhostPorts": false},
	})
	_, forwarded := fixture.StartForwarding(users.NewCLI(t, c.front), private.ID, ":5432")
	for range c.nodes {
		conn, err := c.network.Server.Dial(t.Context(), "tcp", forwarded[0])
		harness.Must(t, err)
		_, err = io.WriteString(conn, "there\n")
		harness.Must(t, errors.Join(err, conn.(*net.TCPConn).CloseWrite()))
		answer, err := io.ReadAll(conn)
		harness.Must(t, errors.Join(err, conn.Close()))
		harness.WantSame(t, string(answer), "hello\nthere\nbye\n")
	}
	c.front.NodeTest(t, "ingress")
}

func clusterQuotas(t *testing.T, c *cluster) {
	tenant := users.NewTenant(t, c.front, "--sandboxes", "2")
	var creating sync.WaitGroup
	statuses := make([]int, 9)
	for i := range statuses {
		creating.Go(func() { statuses[i] = tenant.Try("POST /api/sandboxes", harness.JSON{"templateID": "base"}).Status })
	}
	creating.Wait()
	harness.WantSame(t, fmt.Sprint(slices.Sorted(slices.Values(statuses))), "[201 201 429 429 429 429 429 429 429]")
	var usage rest.UsageReport
	tenant.Call("GET /api/usage", nil, &usage)
	harness.WantSame(t, fmt.Sprint(usage.Rows[0].Starts), "2")

	admin := users.Admin(t, c.front)
	for range 6 {
		creating.Go(func() {
			if reply := admin.Try("POST /api/sandboxes", harness.JSON{"templateID": "base"}, "Idempotency-Key",
				"once"); reply.Status != 201 && reply.Status != 409 {
				t.Error(reply)
			}
		})
	}
	creating.Wait()
	harness.WantSame(t, strings.Join(c.front.List(t), " "),
		admin.CreateSandbox(harness.JSON{"templateID": "base"}, "Idempotency-Key", "once"))
}

func clusterTemplates(t *testing.T, c *cluster) {
	user := users.NewCLI(t, c.front)
	user.ImportBare()
	user.Here("echo uploaded >note")
	user.Dockerfile("FROM bare", "COPY note /note", "RUN echo built >/built")
	user.OK("template", "build", "shared")

	source := c.front.Create(t, harness.JSON{"templateID": "shared"})
	source.Run(t, "echo saved >/tmp/saved")
	var snapshot rest.Snapshot
	c.front.Call(t, "POST", "/sandboxes/"+source.ID+"/snapshots", nil, &snapshot)
	source.Kill(t)
	for _, n := range c.nodes {
		harness.WantSame(t, c.createOn(t, n, harness.JSON{"templateID": snapshot.SnapshotID}).Run(t,
			"cat /note /built /tmp/saved"), "uploaded\nbuilt\nsaved\n")
	}

	// With no cache, a node keeps only what it uses. A change of tags has it tidy up.
	c.killAll(t)
	user.OK("template", "delete", "bare")
	harness.Eventually(t, func() error {
		for _, n := range c.nodes {
			if kept, _ := filepath.Glob(n.DataDir + "/snapshots/[^c]*"); len(kept) == 0 {
				return nil
			}
		}
		return fmt.Errorf("every node still has the snapshot")
	})
	harness.WantSame(t, c.front.Create(t, harness.JSON{"templateID": snapshot.SnapshotID}).Run(t, "cat /tmp/saved"), "saved\n")
}

func clusterVolumes(t *testing.T, c *cluster) {
	first, second := fixture.NewVolume(t, c.nodes[0].Server, "first"), fixture.NewVolume(t, c.nodes[1].Server, "second")
	first.Server, second.Server = c.front, c.front
	first.Write(t, "/file", "one")
	second.Write(t, "/file", "two")
	users := []*harness.Sandbox{c.nodes[2].Create(t, first.At("/data")), c.nodes[2].Create(t, second.At("/data"))}
	harness.WantSame(t, c.describe(t, users[0].ID).Node+c.describe(t, users[1].ID).Node, "ab")

	both := harness.JSON{
		"templateID": "base", "volumeMounts": []harness.JSON{{"name": "first", "path": "/a"}, {"name": "second", "path": "/b"}},
	}
	harness.WantResponse(t, c.front, "POST", "/api/sandboxes", both, 503, "in use on another node")
	users[0].Kill(t)
	joined := c.front.Create(t, both)
	harness.WantSame(t, c.describe(t, joined.ID).Node+joined.Run(t, "cat /a/file /b/file; echo -n more >>/a/file"), "bonetwo")
	for range c.nodes {
		harness.WantSame(t, first.Read(t, "/file"), "onemore")
	}
	c.killAll(t)
	for _, v := range []*fixture.Volume{first, second} {
		c.nodes[2].Call(t, "DELETE", "/volumes/"+v.ID, nil, nil)
	}
	for _, n := range c.nodes {
		if left, _ := os.ReadDir(filepath.Join(n.DataDir, "volumes")); len(left) > 0 {
			t.Errorf("node %s still has %v", n.name, left)
		}
	}
}

func clusterCA(t *testing.T, c *cluster) {
	host := c.network.Serve("keyed.test",
		http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, len(r.Header.Get("Authorization"))) }))
	c.nodes[0].Call(t, "POST", "/secrets", harness.JSON{"name": "key", "value": "hidden", "hosts": []string{"keyed.test"}}, nil)
	fields := harness.JSON{
		"network": harness.JSON{"rules": fixture.SetsHeader("Authorization", "${e2b.secrets.key}", "keyed.test")},
	}
	first := c.createOn(t, c.nodes[0], fields)
	// A sandbox that moves takes this with it.
	trusted := first.Run(t, "cat $NODE_EXTRA_CA_CERTS")
	for _, n := range c.nodes[1:] {
		sandbox := c.createOn(t, n, fields)
		harness.WantSame(t,
			sandbox.Run(t, fmt.Sprintf("echo '%s' >ca; curl -sS --cacert ca --capath /none https://keyed.test", trusted)), "6")
		for _, entry := range c.nodes {
			harness.WantResponse(t, entry.Server, "GET", "/api/sandboxes/"+sandbox.ID+"/network", nil, 200, "keyed.test")
		}
	}
	harness.WantSame(t, host.Requests()[0].Header.Get("Authorization"), "hidden")
}

func clusterTasks(t *testing.T, c *cluster) {
	u := users.NewTasks(t, c.front)
	var tasks []rest.Task
	for i := range 3 {
		tasks = append(tasks, u.Submit(harness.JSON{
			"session": "chat", "command": fmt.Sprintf("echo %d >>log; cat log; cp log out", i), "artifacts": []string{"out"},
		}))
	}
	last, output := u.Ends(tasks[2].ID, "succeeded")
	u.Same(output, "0\n1\n2\n")
	for range c.nodes {
		u.Replies(200, output, "GET", last.Artifacts[0].URL, nil)
	}
	receiver := c.network.Serve("hooks.test", testnet.Site())
	hook := harness.JSON{"url": "https://hooks.test/", "secret": "whsec_" + strings.Repeat("a", 32)}
	endless := u.Submit(harness.JSON{"command": "echo begun; sleep 1000", "webhook": hook})
	u.Prints(endless.ID, "begun")
	u.Same(u.Cancel(endless.ID).Status, "cancelled")
	harness.AwaitReply(t, c.front, "GET", "/api/tasks/"+endless.ID, 200, "delivered")
	u.Same(len(receiver.Requests()), 1)

	for i := range 4 {
		answer := users.Execute(t, c.front, harness.JSON{"session": "chat", "command": "echo -n x >>log; cat log"})
		harness.WantSame(t, answer.Stdout, strings.Repeat("x", i+1))
	}
	c.front.Call(t, "DELETE", "/api/execute/sessions/chat", nil, nil)
	c.front.Call(t, "DELETE", "/api/tasks/sessions/chat", nil, nil)
	harness.AwaitSandboxCount(t, c.front, 0)
}

func clusterRoom(t *testing.T, c *cluster) {
	// Each takes a share of the disk so large that a node can reserve only a few.
	var disk unix.Statfs_t
	harness.Must(t, unix.Statfs(c.nodes[0].DataDir, &disk))
	large := harness.JSON{
		"templateID": "base", "memoryMB": 128, "diskSizeMB": 4 * (int(disk.Bavail) * int(disk.Bsize) >> 20 / 2), "fresh": true,
	}
	sandbox := c.front.Create(t, large)
	full := c.nodeOf(t, sandbox.ID)
	c.counters.start(t, sandbox)
	c.pause(t, sandbox)

	// A volume ties these to the node.
	maps.Copy(large, fixture.NewVolume(t, full.Server, "anchor").At("/data"))
	for range 2*disk.Blocks/disk.Bavail + 1 {
		_, err := c.front.Try("POST", "/api/sandboxes", large)
		harness.Must(t, err)
	}
	harness.WantResponse(t, c.front, "POST", "/api/sandboxes", large, 503, "sandbox_capacity_unavailable")
	c.resumeEverywhere(t, sandbox, c.nodes)
	if c.nodeOf(t, sandbox.ID) == full {
		t.Error("it resumed on a node with no room")
	}
}

func clusterCPUs(t *testing.T, c *cluster) {
	sandbox := c.front.Create(t, nil)
	c.counters.start(t, sandbox)
	c.pause(t, sandbox)
	// The test has one CPU, so it is the record that is made to have come from another.
	var stored string
	harness.Must(t, c.database.Query(t.Context(), "postgres", `SELECT record FROM sandboxes`, &stored))
	key, err := seal.NewKey(clusterKey, "cubby records 1")
	harness.Must(t, err)
	owner := "sandboxes.record\x00" + sandbox.ID
	record, err := key.Open(owner, strings.TrimPrefix(stored, "sealed:"))
	harness.Must(t, err)
	edited := strings.Replace(record, `"cpu":"`, `"cpu":"1`+strings.Repeat("0", 300), 1)
	const edit = `UPDATE sandboxes SET node = '', record = '%s'`
	harness.Must(t, c.database.Query(t.Context(), "postgres", fmt.Sprintf(edit, "sealed:"+key.Seal(owner, edited))))
	harness.WantResponse(t, c.front, "POST", "/v2/sandboxes/"+sandbox.ID+"/connect", nil, 503, "features that no ready node has")
	harness.Must(t, c.database.Query(t.Context(), "postgres", fmt.Sprintf(edit, stored)))
	c.counters.awaitProgress(t, c.front.Connect(t, sandbox.ID))
}

func clusterStartErrors(t *testing.T, c *cluster) {
	member := c.nodes[0]
	dirWith := func(name string, content []byte) string {
		dir := t.TempDir()
		harness.Must(t, os.WriteFile(filepath.Join(dir, name), content, 0o600))
		return dir
	}
	identity, err := os.ReadFile(filepath.Join(member.DataDir, "node.json"))
	harness.Must(t, err)
	harness.Must(t, c.database.Query(t.Context(), "postgres", "CREATE DATABASE other"))
	for cause, env := range harness.InOrder(map[string][]string{
		"CUBBY_SERVER_KEY is not the one":      {"CUBBY_SERVER_KEY=another-" + clusterKey},
		"needs CUBBY_SERVER_KEY":               {"CUBBY_SERVER_KEY="},
		"another bucket or prefix":             {"CUBBY_BLOB_URL=" + c.bucket.URL("other")},
		"needs both database-url and blob-url": {"CUBBY_BLOB_URL="},
		"belongs to the node a":                {"CUBBY_DATA_DIR=" + dirWith("node.json", identity)},
		"belongs to another cluster": {
			"CUBBY_DATA_DIR=" + dirWith("node.json", identity), "CUBBY_NODE_NAME=a",
			"CUBBY_DATABASE_URL=" + c.database.URL("other"),
		},
		"belongs to a server on its own": {"CUBBY_DATA_DIR=" + dirWith("cubby.db", nil)},
		"belongs to a node of a cluster": {
			"CUBBY_DATA_DIR=" + dirWith("node.json", identity), "CUBBY_DATABASE_URL=", "CUBBY_BLOB_URL=",
			"CUBBY_SERVER_KEY=", "CUBBY_NODE_NAME=",
		},
	}) {
		serve := member.Command(harness.Binary(t), "serve", "--listen", "127.0.0.1:0")
		serve.Env = slices.Concat(serve.Env, member.Options.Env, []string{
			"CUBBY_DATA_DIR=" + t.TempDir(), "CUBBY_NODE_NAME=d", "CUBBY_BLOB_URL=" + c.bucket.URL("test"),
		}, env)
		if result := harness.Run(t, serve); result.ExitCode != 1 || !strings.Contains(result.Stderr, cause) {
			t.Errorf("want %q, got %s", cause, result)
		}
	}
	users.NewCLI(t, member.Server).Exits(1, "back up its database", "backup", "file")
	c.awaitNodes(t, "a b c")
}
