//go:build cluster

package cluster

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"cubby/e2e/harness"
	"cubby/e2e/testnet"
	"cubby/internal/bench/backend"
	"cubby/internal/proto/rest"
)

const clusterKey = "dummy-server-key-that-all-nodes-share"

// cluster is three nodes, each in a network namespace, with a real database and bucket.
type cluster struct {
	// front spreads requests over the nodes.
	front    *harness.Server
	nodes    []*node
	network  *testnet.Network
	database *backend.Postgres
	bucket   *backend.Seaweed
	counters *counters
}

type node struct {
	*harness.Server
	name    string
	machine *testnet.Machine
}

// startCluster runs the first nodes with the given binaries, if there are any.
func startCluster(t *testing.T, options harness.Options, binaries ...string) *cluster {
	c := &cluster{network: testnet.New(t), counters: &counters{latest: map[string]int{}, heard: map[string]bool{}}}
	lan := c.network.LAN()
	c.network.Serve("pulse.test", c.counters)
	t.Cleanup(func() { c.counters.check(t) })
	place := backend.Place{IP: testnet.SwitchIP, Within: lan.Switch.Do}
	var starting sync.WaitGroup
	var databaseErr, bucketErr error
	starting.Go(func() { c.database, databaseErr = backend.StartPostgres(t.Context(), place) })
	starting.Go(func() { c.bucket, bucketErr = backend.StartSeaweed(t.Context(), place) })
	starting.Wait()
	t.Cleanup(func() { harness.Must(t, errors.Join(c.database.Close(), c.bucket.Close())) })
	harness.Must(t, errors.Join(databaseErr, bucketErr))

	var servers []*harness.Server
	for i, name := range []string{"a", "b", "c"} {
		n, own := &node{name: name, machine: lan.Machine()}, options
		own.Flags = slices.Concat([]string{"--node-name", name, "--blob-url", c.bucket.URL("test")}, options.Flags)
		own.Env = append(c.bucket.Env(), "CUBBY_DATABASE_URL="+c.database.URL("postgres"), "CUBBY_SERVER_KEY="+clusterKey)
		if i < len(binaries) {
			own.Binary = binaries[i]
		}
		n.Server = harness.Start(t, n.machine.Options(own))
		c.nodes, servers = append(c.nodes, n), append(servers, n.Server)
	}
	c.front = harness.Balance(t, c.network.Options(harness.Options{}), servers)
	c.awaitNodes(t, "a b c")
	return c
}

// awaitNodes waits until exactly the named nodes are members, all ready, and know of each other's pools.
func (c *cluster) awaitNodes(t *testing.T, names string) {
	t.Helper()
	harness.Eventually(t, func() error {
		for name := range strings.FieldsSeq(names) {
			reply, err := c.named(name).Try("GET", "/api/nodes", nil)
			var nodes []rest.Node
			if err != nil || json.Unmarshal(reply.Body, &nodes) != nil {
				return fmt.Errorf("%s: %s, %v", name, reply, err)
			}
			var ready []string
			for _, each := range nodes {
				ready = append(ready, strings.TrimSuffix(each.Name+":"+string(each.State), ":ready"))
			}
			if got := strings.Join(ready, " "); got != names {
				return fmt.Errorf("the nodes are %q, not %q", got, names)
			}
		}
		return nil
	})
}

func (c *cluster) named(name string) *node {
	return c.nodes[slices.IndexFunc(c.nodes, func(n *node) bool { return n.name == name })]
}

func (c *cluster) besides(one *node) []*node {
	return slices.DeleteFunc(slices.Clone(c.nodes), func(n *node) bool { return n == one })
}

func stopAtOnce(t *testing.T, nodes []*node) {
	var stopping sync.WaitGroup
	for _, n := range nodes {
		stopping.Go(func() { n.Stop(t) })
	}
	stopping.Wait()
}

func namesOf(nodes []*node) string {
	var names []string
	for _, each := range nodes {
		names = append(names, each.name)
	}
	return strings.Join(names, " ")
}

func (c *cluster) describe(t *testing.T, id string) (detail rest.SandboxDetail) {
	t.Helper()
	c.front.Call(t, "GET", "/sandboxes/"+id, nil, &detail)
	return detail
}

func (c *cluster) nodeOf(t *testing.T, id string) *node {
	t.Helper()
	return c.named(c.describe(t, id).Node)
}

// createOn makes sandboxes until one lands on the node, and kills the rest.
func (c *cluster) createOn(t *testing.T, n *node, fields harness.JSON) (sandbox *harness.Sandbox) {
	t.Helper()
	var others []*harness.Sandbox
	harness.Eventually(t, func() error {
		if sandbox = n.Create(t, fields); c.nodeOf(t, sandbox.ID) == n {
			return nil
		}
		others = append(others, sandbox)
		return fmt.Errorf("%d sandboxes went elsewhere", len(others))
	})
	for _, each := range others {
		each.Kill(t)
	}
	return c.front.Connect(t, sandbox.ID)
}

// counters hears from processes that count in their memory alone. A process that ran
// twice, or went back to an older snapshot, would say a number again.
type counters struct {
	mu      sync.Mutex
	latest  map[string]int
	heard   map[string]bool
	repeats []string
}

const counterScript = `
import itertools, sys, time, urllib.request
for n in itertools.count(1):
    try:
        urllib.request.urlopen(f"http://pulse.test/{sys.argv[1]}/{n}", timeout=1).close()
    except Exception:
        pass
    time.sleep(0.2)`

func (p *counters) ServeHTTP(_ http.ResponseWriter, r *http.Request) {
	name, digits, _ := strings.Cut(r.URL.Path[1:], "/")
	number, _ := strconv.Atoi(digits)
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.heard[r.URL.Path] {
		p.repeats = append(p.repeats, r.URL.Path)
	}
	p.heard[r.URL.Path], p.latest[name] = true, max(p.latest[name], number)
}

func (p *counters) start(t *testing.T, sandbox *harness.Sandbox) {
	t.Helper()
	sandbox.Run(t, fmt.Sprintf("nohup python3 -c '%s' %s >/dev/null 2>&1 &", counterScript, sandbox.ID))
	p.awaitProgress(t, sandbox)
}

func (p *counters) of(sandbox *harness.Sandbox) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.latest[sandbox.ID]
}

// awaitProgress waits until each sandbox has counted beyond its highest number so far.
func (p *counters) awaitProgress(t *testing.T, sandboxes ...*harness.Sandbox) {
	t.Helper()
	for _, sandbox := range sandboxes {
		from := p.of(sandbox)
		harness.Eventually(t, func() error {
			if p.of(sandbox) <= from+1 {
				return fmt.Errorf("sandbox %s has stopped at %d", sandbox.ID, p.of(sandbox))
			}
			return nil
		})
	}
	p.check(t)
}

func (p *counters) check(t *testing.T) {
	t.Helper()
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.repeats) > 0 {
		t.Errorf("sandboxes ran twice: %v", p.repeats)
	}
}

// haltedMachines counts the kernels of a node that are stopped.
func (n *node) haltedMachines() (count int) {
	for pid := range harness.FootprintOf(n.DataDir).Processes {
		if stat := harness.ProcessStat(pid); stat != nil && stat[0] == "T" {
			count++
		}
	}
	return count
}

func (c *cluster) killAll(t *testing.T) {
	t.Helper()
	for _, id := range c.front.List(t) {
		harness.AwaitReply(t, c.front, "DELETE", "/sandboxes/"+id, 404, "")
	}
}

// anotherBuild returns a binary that works the same, and has another digest.
func anotherBuild(t *testing.T, name string) string {
	build, err := os.ReadFile(harness.Binary(t))
	path := filepath.Join(t.TempDir(), "cubby")
	harness.Must(t, errors.Join(err, os.WriteFile(path, append(build, name...), 0o755)))
	return path
}
