//go:build cluster

package cluster

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"cubby/e2e/harness"
	"cubby/e2e/harness/fixture"
	"cubby/e2e/harness/users"
	"cubby/e2e/testnet"
)

const shortLease = 6 * time.Second

func TestClusterFailures(t *testing.T) {
	t.Parallel()
	// As in a rolling upgrade, the nodes' binaries differ, so a restore must fetch the snapshot's binary from the bucket.
	c := startCluster(t, harness.Options{Flags: []string{"--pool-size", "0", "--lease", shortLease.String()}},
		anotherBuild(t, "a"), anotherBuild(t, "b"))
	for _, each := range []struct {
		name  string
		check func(*testing.T, *cluster)
	}{
		{"a drain moves memory, volumes and tasks", clusterDrain},
		{"a node that cannot listen leaves", clusterNodeCannotListen},
		{"a node dies", clusterNodeDies},
		{"a node is cut off", clusterNodeIsCutOff},
		{"the database stops", clusterDatabaseStops},
		{"the bucket stops", clusterBucketStops},
		{"every node stops", clusterAllStop},
	} {
		// After a failure, the cluster is in no known state.
		if !t.Run(each.name, func(t *testing.T) {
			c.awaitNodes(t, "a b c")
			each.check(t, c)
			c.killAll(t)
		}) {
			return
		}
	}
}

func (c *cluster) countingOn(t *testing.T, n *node) *harness.Sandbox {
	t.Helper()
	sandbox := c.createOn(t, n, nil)
	c.counters.start(t, sandbox)
	return sandbox
}

func (c *cluster) pause(t *testing.T, sandbox *harness.Sandbox) {
	t.Helper()
	c.front.Call(t, "POST", "/sandboxes/"+sandbox.ID+"/pause", nil, nil)
}

// resumeEverywhere asks the nodes all at once, until each has agreed, and requires that one sandbox has come of it.
func (c *cluster) resumeEverywhere(t *testing.T, sandbox *harness.Sandbox, nodes []*node) {
	t.Helper()
	var asking sync.WaitGroup
	statuses := make([]int, 2*len(nodes))
	for i := range statuses {
		asking.Go(func() {
			giveUp := time.Now().Add(harness.Timeout)
			for ; statuses[i]/100 != 2 && time.Now().Before(giveUp); time.Sleep(50 * time.Millisecond) {
				reply, err := nodes[i%len(nodes)].Try("POST", "/v2/sandboxes/"+sandbox.ID+"/connect",
					harness.JSON{"timeout": 3600})
				statuses[i] = reply.Status
				if reply.Status/100 != 2 && reply.Status != 503 {
					t.Errorf("a resume gave %s, %v", reply, err)
					return
				}
			}
		})
	}
	asking.Wait()
	if answers := fmt.Sprint(statuses); strings.Count(answers, "201") != 1 || strings.Count(answers, "200") != len(statuses)-1 {
		t.Fatalf("the resumes gave %s", answers)
	}
	c.counters.awaitProgress(t, sandbox)
}

func (c *cluster) leader(t *testing.T) *node {
	// A project whose leader has left gets a new leader at its next task.
	users.NewTasks(t, c.front).Runs(harness.JSON{"command": "true"}, "succeeded")
	var name string
	harness.Must(t, c.database.Query(t.Context(), "postgres",
		`SELECT split_part(node, '/', 1) FROM stewards WHERE project = 'default'`, &name))
	return c.named(name)
}

// taskOn submits tasks until one runs on the node, and has printed "begun".
func (c *cluster) taskOn(u users.Tasks, n *node, body harness.JSON) string {
	u.Helper()
	var others []string
	for {
		task := u.Submit(body)
		u.Prints(task.ID, "begun")
		if c.nodeOf(u.T, task.SandboxID) == n {
			for _, id := range others {
				u.Cancel(id)
			}
			return task.ID
		}
		others = append(others, task.ID)
	}
}

// countsUntilGo prints numbers, and their end once proceed is called.
const countsUntilGo = `echo begun; n=0; until [ -e /tmp/go ]; do echo $((++n)); sleep 0.1; done; echo "end $n"`

func requireWholeCount(u users.Tasks, id string) {
	u.Helper()
	u.Proceed(id)
	task, output := u.Ends(id, "succeeded")
	count := strings.Count(output, "\n") - 2
	u.Same(output, fmt.Sprintf("begun\n%send %d\n", users.NumberLines(1, count), count))
	u.Same(task.Attempt, 1)
}

func clusterDrain(t *testing.T, c *cluster) {
	u := users.NewTasks(t, c.front)
	leaving := c.leader(t)
	running, paused := c.countingOn(t, leaving), c.countingOn(t, leaving)
	c.pause(t, paused)
	task := c.taskOn(u, leaving, harness.JSON{"command": countsUntilGo})
	volume, writer := fixture.Appending(t, leaving.Server, "moves")
	reader, idle := c.front.Create(t, volume.At("/shared")), fixture.NewVolume(t, leaving.Server, "idle")
	idle.Write(t, "/file", "kept")
	writer, volume.Server, idle.Server = c.front.Connect(t, writer.ID), c.front, c.front

	leaving.Stop(t)
	c.awaitNodes(t, namesOf(c.besides(leaving)))
	// No request has asked for it.
	c.counters.awaitProgress(t, running)
	fixture.AppendLine(t, writer, "two")
	harness.WantSame(t, reader.Run(t, "cat /shared/log")+volume.Read(t, "/log")+idle.Read(t, "/file"), "one\ntwo\none\ntwo\nkept")
	requireWholeCount(u, task)
	c.resumeEverywhere(t, paused, c.besides(leaving))
	leaving.Restart(t)
}

// wantUnavailable requires that a sandbox's traffic is told to try again, and not that the sandbox is gone.
func wantUnavailable(t *testing.T, via *harness.Server, sandbox *harness.Sandbox, cause string) {
	t.Helper()
	reply, err := via.Send(sandbox.Request(t, "POST", "/files?path=file", strings.NewReader("content")))
	harness.Must(t, err)
	harness.WantReply(t, reply, 503, cause)
}

func clusterNodeCannotListen(t *testing.T, c *cluster) {
	deaf := c.named("a")
	sandbox := c.countingOn(t, deaf)
	fixture.BreakListener(t, deaf.Server, "8788")
	c.awaitNodes(t, "b c")
	c.counters.awaitProgress(t, sandbox)
	deaf.Restart(t)
}

func clusterNodeDies(t *testing.T, c *cluster) {
	u := users.NewTasks(t, c.front)
	dying := c.leader(t)
	others := c.besides(dying)
	running, paused, bystander := c.countingOn(t, dying), c.countingOn(t, dying), c.countingOn(t, others[0])
	const onlyAtFirst = `echo begun; [ $CUBBY_TASK_ATTEMPT = 2 ] || sleep 1000`
	fails, retries := c.taskOn(u, dying, harness.JSON{"command": onlyAtFirst}),
		c.taskOn(u, dying, harness.JSON{"command": onlyAtFirst, "retries": 1})
	elsewhere := c.taskOn(u, others[1], harness.JSON{"command": countsUntilGo})
	volume := fixture.NewVolume(t, dying.Server, "stays")
	volume.Write(t, "/file", "kept")
	volume.Server = c.front
	c.pause(t, paused)

	dying.PowerOff(t)
	wantUnavailable(t, c.front, running, "node "+dying.name+" does not answer")
	c.resumeEverywhere(t, paused, others)
	harness.WantResponse(t, c.front, "GET", "/sandboxes/"+running.ID, nil, 404, "was not found")
	harness.WantResponse(t, c.front, "GET", "/sandboxes/"+running.ID+"/logs", nil, 200, "lost with its node, "+dying.name)
	failed, _ := u.Ends(fails, "sandbox_lost")
	u.Blames(failed, "lost with its node")
	retried, _ := u.Ends(retries, "succeeded")
	u.Same(retried.Attempt, 2)
	requireWholeCount(u, elsewhere)
	harness.WantReply(t, volume.Try(t, "GET", "file", "/file", nil), 503, "which is down")

	last := c.counters.of(running)
	dying.Restart(t)
	harness.WantSame(t, volume.Read(t, "/file"), "kept")
	c.counters.awaitProgress(t, bystander)
	if c.counters.of(running) != last {
		t.Error("a lost sandbox has come back")
	}
}

func awaitHalted(t *testing.T, n *node, want int) {
	t.Helper()
	harness.Eventually(t, func() error {
		if got := n.haltedMachines(); got != want {
			return fmt.Errorf("node %s has %d halted machines, not %d", n.name, got, want)
		}
		return nil
	})
}

func clusterNodeIsCutOff(t *testing.T, c *cluster) {
	cut := c.nodes[0]
	running, paused := c.countingOn(t, cut), c.countingOn(t, cut)
	c.pause(t, paused)
	direct, streamEnded := cut.Connect(t, running.ID), make(chan error)
	go func() {
		_, err := direct.TryExec(context.Background(), "", "touch streaming; sleep 1000")
		streamEnded <- err
	}()
	running.Run(t, "until [ -e streaming ]; do sleep .02; done")

	// Its own clients still reach it.
	cut.TakeOutOfService()
	cut.machine.Unplug()
	harness.AwaitReply(t, c.front, "GET", "/sandboxes/"+running.ID, 404, "was not found")
	if cut.haltedMachines() != 1 {
		t.Error("the sandbox is on record as lost, and its node has not halted it")
	}
	if err := <-streamEnded; err == nil {
		t.Error("a stream went on")
	}
	wantUnavailable(t, cut.Server, direct, "has halted its sandboxes")
	harness.WantResponse(t, cut.Server, "GET", "/health", nil, 503, "cannot reach")
	harness.WantResponse(t, cut.Server, "GET", "/livez", nil, 204, "")
	c.resumeEverywhere(t, paused, c.besides(cut))

	last := c.counters.of(running)
	cut.machine.Plug()
	c.awaitNodes(t, "a b c")
	cut.PutInService()
	awaitHalted(t, cut, 0)
	c.counters.awaitProgress(t, paused, c.countingOn(t, cut))
	harness.WantResponse(t, cut.Server, "GET", "/sandboxes/"+running.ID, nil, 404, "")
	if c.counters.of(running) != last {
		t.Error("a lost sandbox has come back")
	}
}

func wantRetryable(t *testing.T, server *harness.Server, method, path string, in any, code string) {
	t.Helper()
	reply, err := server.Try(method, path, in)
	harness.Must(t, err)
	harness.WantReply(t, reply, 503, code)
	if reply.Header.Get("Retry-After") == "" {
		t.Errorf("%s %s does not say when to try again", method, path)
	}
}

func clusterDatabaseStops(t *testing.T, c *cluster) {
	u := users.NewTasks(t, c.front)
	task := c.taskOn(u, c.nodes[0], harness.JSON{"command": countsUntilGo})
	busy, paused := c.countingOn(t, c.nodes[1]), c.countingOn(t, c.nodes[2])
	busy.Run(t, "nohup nice python3 -c 'while True: pass' >/dev/null 2>&1 & echo $! >spinner")
	c.pause(t, paused)
	c.network.Serve("keyed.test", testnet.Site())
	c.front.Call(t, "POST", "/secrets", harness.JSON{"name": "key", "value": "hidden", "hosts": []string{"keyed.test"}}, nil)
	keyed := c.createOn(t, c.nodes[2], harness.JSON{
		"network": harness.JSON{"rules": fixture.SetsHeader("Authorization", "${e2b.secrets.key}", "keyed.test")},
	})
	keyed.Run(t, `(until [ "$(curl -so /dev/null -w '%{http_code}' https://keyed.test | tee -a codes)" = 503 ]; `+
		`do sleep .1; done; curl -s http://10.1.2.3) >/dev/null 2>&1 &`)

	c.database.Crash()
	wantRetryable(t, c.front, "POST", "/api/sandboxes", harness.JSON{"templateID": "base"}, "database_unavailable")
	wantRetryable(t, c.front, "POST", "/sandboxes/"+busy.ID+"/pause", nil, "database_unavailable")
	awaitHalted(t, c.nodes[0], 1)
	awaitHalted(t, c.nodes[1], 1)
	// Long enough for every node to look dead.
	time.Sleep(shortLease / 2)
	harness.Must(t, c.database.Start(t.Context()))

	c.awaitNodes(t, "a b c")
	c.counters.awaitProgress(t, busy)
	c.resumeEverywhere(t, paused, c.nodes)
	busy.Run(t, "kill $(cat spinner)")
	// The secret was not refused, and what was denied meanwhile is on record.
	harness.AwaitReply(t, c.front, "GET", "/api/audit?action=egress", 200, "10.1.2.3")
	harness.WantSame(t, keyed.Run(t, "sed s/200//g codes"), "503")
	requireWholeCount(u, task)
}

func clusterBucketStops(t *testing.T, c *cluster) {
	u := users.NewTasks(t, c.front)
	leaving := c.nodes[1]
	running, paused := c.countingOn(t, leaving), c.countingOn(t, leaving)
	c.pause(t, paused)

	earlier, _ := u.Runs(harness.JSON{"command": "true"}, "succeeded")
	inSession := u.Submit(harness.JSON{"session": "kept", "command": "echo work >file; echo begun; sleep 1000"})
	u.Prints(inSession.ID, "begun")

	c.bucket.Crash()
	wantRetryable(t, c.front, "GET", earlier.EventsURL, nil, "bucket_unavailable")
	wantRetryable(t, c.front, "POST", "/sandboxes/"+running.ID+"/pause", nil, "bucket_unavailable")
	c.counters.awaitProgress(t, running)
	task := u.Submit(harness.JSON{"command": "echo begun | tee out", "artifacts": []string{"out"}})
	u.Prints(task.ID, "begun")
	// A drain waits for the bucket, and its sandboxes run meanwhile.
	var stopping sync.WaitGroup
	stopping.Go(func() { leaving.Stop(t) })
	stopping.Go(func() {
		harness.AwaitReply(t, c.nodes[0].Server, "POST", "/api/tasks/"+inSession.ID+"/cancel", 200, "")
	})
	harness.AwaitReply(t, c.nodes[0].Server, "GET", "/api/nodes", 200, "draining")
	c.counters.awaitProgress(t, running)
	harness.Must(t, c.bucket.Start(t.Context()))
	stopping.Wait()

	c.counters.awaitProgress(t, running)
	c.resumeEverywhere(t, paused, c.besides(leaving))
	ended, _ := u.Ends(task.ID, "succeeded")
	u.Replies(200, "begun", "GET", ended.Artifacts[0].URL, nil)
	u.Ends(inSession.ID, "cancelled")
	_, output := u.Runs(harness.JSON{"session": "kept", "command": "cat file"}, "succeeded")
	u.Same(output, "work\n")
	leaving.Restart(t)
}

func clusterAllStop(t *testing.T, c *cluster) {
	running := c.countingOn(t, c.nodes[0])
	stopAtOnce(t, c.nodes)
	c.nodes[2].Restart(t)
	c.counters.awaitProgress(t, running)
}
