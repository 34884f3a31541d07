//go:build kubernetes

package kubernetes

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"cubby/e2e/harness"
)

const (
	nodeCount = 3
	domain    = "cubby.test"
)

func TestRollingUpgrade(t *testing.T) {
	r := newRelease(t, "upgrade")
	// The server key is left to the chart: sandboxes' tokens come from it, and must work afterwards.
	values := []string{"secrets.apiKey=" + harness.APIKey, "domain=" + domain, "ingress.enabled=true"}
	before := r.rollOut(t, values...)
	s := r.service(t)
	awaitReadyNodes(t, s)

	s.Call(t, http.MethodPost, "/volumes", harness.JSON{"name": "notes", "sizeMB": 64}, nil)
	writer := startCounter(t, s, harness.JSON{"volumeMounts": []harness.JSON{{"name": "notes", "path": "/notes"}}})
	writer.Run(t, "echo before >/notes/file")
	counters := []*counter{writer}
	for range nodeCount {
		counters = append(counters, startCounter(t, s, nil))
	}
	for _, c := range counters {
		c.wantNext(t)
	}

	exits := r.record(t, "exits", "get", "pods", "--watch",
		`--output=jsonpath={.metadata.name} exited {.status.containerStatuses[*].state.terminated.exitCode}{"\n"}`)
	stopPolling := pollAPI(t, s)
	began := time.Now()
	// Only the file of settings changes, so it is the checksum that must replace the pods.
	after := r.rollOut(t, append(values, "settings.max-lifetime=12h")...)
	t.Logf("the upgrade took %s", time.Since(began).Round(time.Second))
	stopPolling()

	for _, pod := range before {
		if slices.Contains(after, pod) {
			t.Errorf("%s was not replaced", pod)
		}
		if seen, err := os.ReadFile(exits); err != nil || !strings.Contains(string(seen), pod+" exited 0\n") {
			t.Errorf("%s did not end its drain well: %v\n%s", pod, err, seen)
		}
	}
	awaitReadyNodes(t, s)
	for _, c := range counters {
		c.wantNext(t)
	}
	if got := writer.Run(t, "echo after >>/notes/file && cat /notes/file"); got != "before\nafter\n" {
		t.Errorf("the volume's file holds %q", got)
	}
	startCounter(t, s, nil).wantNext(t)

	// These are the changelog's steps for an upgrade that changes the protocol between nodes.
	r.kubectl(t, "delete", "daemonset", "cubby", "--cascade=foreground", "--timeout=8m")
	wantWords(t, "the pods that are left", r.get(t, "pods", "{.items[*].metadata.name}"))
	r.rollOut(t, values...)
	awaitReadyNodes(t, s)
	for _, c := range counters {
		c.wantNext(t)
	}
	if got := writer.Run(t, "cat /notes/file"); got != "before\nafter\n" {
		t.Errorf("after all nodes have stopped, the volume's file holds %q", got)
	}
}

// rollOut installs or upgrades, waits until every node has a ready pod of that revision, and returns their names.
func (r release) rollOut(t *testing.T, values ...string) []string {
	t.Helper()
	succeed(t, r.apply(t, values...))
	r.kubectl(t, "rollout", "status", "daemonset/cubby", "--timeout=8m")
	pods := r.get(t, "pods", "{.items[*].metadata.name}")
	if len(pods) != nodeCount {
		t.Fatalf("want a pod on each of %d nodes, got %q", nodeCount, pods)
	}
	wantWords(t, "the pods' restarts", r.get(t, "pods", "{..restartCount}"), slices.Repeat([]string{"0"}, nodeCount)...)
	for _, pod := range pods {
		r.record(t, pod, "logs", "--follow", pod)
	}
	return pods
}

// service is a client of the Service. It keeps no connection, so kube-proxy picks a pod for each request.
func (r release) service(t *testing.T) *harness.Server {
	t.Helper()
	return &harness.Server{
		URL:  r.get(t, "service/cubby", "http://{.spec.clusterIP}:{.spec.ports[0].port}")[0],
		HTTP: &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: harness.Timeout},
	}
}

func awaitReadyNodes(t *testing.T, s *harness.Server) {
	t.Helper()
	harness.Eventually(t, func() error {
		reply, err := s.Try(http.MethodGet, "/api/nodes", nil)
		if err != nil {
			return err
		}
		var nodes []struct{ Name, State string }
		if err := json.Unmarshal(reply.Body, &nodes); err != nil {
			return fmt.Errorf("%s: %w", reply, err)
		}
		var got []string
		for _, node := range nodes {
			got = append(got, node.Name+" "+node.State)
		}
		slices.Sort(got)
		if !slices.Equal(got, []string{"node-1 ready", "node-2 ready", "node-3 ready"}) {
			return fmt.Errorf("the nodes are %q", got)
		}
		return nil
	})
}

// pollAPI requires a response to every request until stop is called.
func pollAPI(t *testing.T, s *harness.Server) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var polling sync.WaitGroup
	polling.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(200 * time.Millisecond) {
			if reply, err := s.Try(http.MethodGet, "/v2/sandboxes", nil); err != nil || reply.Status != http.StatusOK {
				t.Errorf("a request at %s, during the upgrade: %s %v", time.Now().Format(time.TimeOnly), reply, err)
			}
		}
	})
	t.Cleanup(polling.Wait)
	return func() {
		cancel()
		polling.Wait()
	}
}

// counter is a sandbox that runs testdata/counter.py, with what that process should remember.
type counter struct {
	*harness.Sandbox
	server *harness.Server
	name   string
	count  int
}

func startCounter(t *testing.T, s *harness.Server, fields harness.JSON) *counter {
	t.Helper()
	program, err := os.ReadFile(harness.Path(t, "e2e", "testdata", "counter.py"))
	if err != nil {
		t.Fatal(err)
	}
	c := &counter{Sandbox: s.Create(t, fields), server: s}
	c.Run(t, "cat >counter.py <<'END'\n"+string(program)+"END")
	first := c.Run(t, "nohup python3 counter.py >/dev/null 2>&1 & until curl -s 127.0.0.1:8000; do sleep .1; done")
	if _, err := fmt.Sscan(first, &c.name, &c.count); err != nil {
		t.Fatalf("the counter said %q: %v", first, err)
	}
	return c
}

// wantNext asks from inside the sandbox, and then by the host name that an Ingress would pass on.
func (c *counter) wantNext(t *testing.T) {
	t.Helper()
	inside := c.Run(t, "curl -sS 127.0.0.1:8000")
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, c.server.URL, nil)
	if err != nil {
		t.Fatal(err)
	}
	request.Host = "8000-" + c.ID + "." + domain
	outside, err := c.server.Send(request)
	if err != nil {
		t.Fatal(err)
	}
	for _, got := range []string{inside, string(outside.Body)} {
		c.count++
		if want := fmt.Sprint(c.name, " ", c.count); got != want {
			t.Errorf("the counter in %s said %q, want %q", c.ID, got, want)
		}
	}
	var info struct{ Node string }
	c.server.Call(t, http.MethodGet, "/sandboxes/"+c.ID, nil, &info)
	t.Logf("%s on %s: %s", c.ID, info.Node, outside.Body)
}
