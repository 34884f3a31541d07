package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"cubby/e2e/harness"
	"cubby/internal/proto/agentapi"
	"cubby/internal/proto/rest"
)

const runtimeProfiles = `
profiles:
  fast:
    runtime: Container
  web:
    runtime: container
    template: web
    pool-size: 1
  strict:
    runtime: gvisor
  open:
    gateway-api: true
    gateway-profiles: [open]
    escalation:
      fast: grant
      strict: grant
`

var inContainer = harness.JSON{"runtime": "container"}

func TestRuntimeChoice(t *testing.T) {
	options := withProfiles(t, runtimeProfiles)
	options.Flags = append(options.Flags, "--pool-size", "0")
	server := harness.Start(t, options)
	for _, each := range []struct {
		name string
		test func(*testing.T, *harness.Server)
	}{
		{"every way to make a sandbox takes one", runtimeIsChosen},
		{"a template has one", runtimeOfTemplates},
		{"no key gets less than it is allowed", runtimeIsBounded},
		{"without memory, files are saved", runtimeSavesFiles},
		{"a server stops, and its profiles change", runtimeAcrossARestart},
	} {
		t.Run(each.name, func(t *testing.T) { each.test(t, server) })
	}
}

func runtimeIsChosen(t *testing.T, server *harness.Server) {
	admin, tasks := theAdmin(t, server), taskUser{t, server}
	admin.runsUnder(admin.make(nil), "gvisor")
	id := admin.create("--runtime", "CONTAINER")
	admin.runsUnder(id, "container")
	admin.mentions("container", "sandbox", "list")
	admin.mentions("container", "sandbox", "info", id)

	var ran rest.ExecuteResponse
	admin.call("POST /api/execute", harness.JSON{"command": "cat /proc/version", "runtime": "Container", "session": "s"}, &ran)
	for _, version := range []string{
		ran.Stdout, admin.ok("run", "--runtime", "container", "cat", "/proc/version"), admin.ok("task", "run", "--runtime", "container", "cat", "/proc/version"),
	} {
		tasks.same(admin.runtimeWith(version), "container")
	}
	admin.isRefused("POST /api/execute", harness.JSON{"command": "true", "runtime": "gvisor", "session": "s"}, 409, "has the runtime container")
	admin.call("DELETE /api/execute/sessions/s", nil, nil)

	// A task's session is paused between its tasks, with its files.
	tasks.runs(harness.JSON{"command": "echo kept >note", "runtime": "container", "session": "s"}, "succeeded")
	_, output := tasks.runs(harness.JSON{"command": "cat note", "session": "s"}, "succeeded")
	tasks.same(output, "kept\n")
	admin.isRefused("POST /api/tasks", harness.JSON{"command": "true", "runtime": "gvisor", "session": "s"}, 409, "choice of runtime")
	admin.ok("task", "end-session", "s")

	var runtimes []rest.Runtime
	admin.json(&runtimes, "runtime", "list")
	refused := map[string]string{"kata": "there are container, gvisor, microvm"}
	for _, each := range runtimes {
		if each.IsDefault != (each.Name == "gvisor") || each.Available != (each.Reason == "") || each.Name == "container" && each.SavesMemory {
			t.Errorf("got %+v", each)
		}
		if !each.Available {
			refused[each.Name] = "runtime_unavailable"
		}
	}
	for name, cause := range refused {
		admin.isRefused("POST /sandboxes", harness.JSON{"runtime": name}, 400, cause)
		admin.isRefused("POST /api/execute", harness.JSON{"runtime": name, "command": "true"}, 400, cause)
		admin.isRefused("POST /api/tasks", harness.JSON{"runtime": name, "command": "true"}, 400, cause)
		admin.isRefused("POST /v3/templates", harness.JSON{"runtime": name, "name": "never"}, 400, cause)
		admin.isRefused("POST /api/templates/base/prepare?runtime="+name, nil, 400, cause)
	}
}

func runtimeOfTemplates(t *testing.T, server *harness.Server) {
	admin := theAdmin(t, server)
	admin.dockerSave("bare.tar", map[string]v1.Image{"bare:1": imageFromBase(t, server, bareRoot)})
	admin.ok("template", "import", "bare", "bare.tar", "--runtime", "container")
	builtUnder := func(name, want string, flags ...string) (log string) {
		t.Helper()
		log = admin.exits(0, "", append([]string{"template", "build", name}, flags...)...).Stderr
		admin.isTold("GET /v2/templates/"+name, `"runtime":"`+want+`"`)
		id := admin.make(harness.JSON{"templateID": name})
		if admin.runsUnder(id, want); admin.runtimeWith(admin.run(id, "cat /kernel")) != want {
			t.Errorf("the step of %s did not run under %s:\n%s", name, want, log)
		}
		return log
	}
	admin.dockerfile("FROM bare", "RUN cat /proc/version >/kernel")
	builtUnder("heir", "container")
	// The same step on the same image is in the cache by now.
	if log := builtUnder("web", "gvisor", append([]string{"--runtime", "gVisor"}, serviceFlags...)...); !strings.Contains(log, "under the weaker runtime container") {
		t.Errorf("the log does not say where the files come from:\n%s", log)
	}
	admin.mentions("container", "template", "list")
	admin.exits(1, "the start command failed", "template", "build", "broken", "--start-cmd", "exit 3", "--ready-cmd", "false")

	// A profile's pool has its runtime, and gives what a create without it does.
	before := admin.awaitPool("web", "container")
	for _, fresh := range []bool{false, true} {
		id := admin.make(harness.JSON{"profile": "web", "fresh": fresh, "envVars": harness.JSON{"SEEN": "!"}})
		admin.runsUnder(id, "container")
		admin.gives(id, "echo $SEEN $(cat /tmp/service)", "! up")
	}
	admin.runsUnder(admin.make(harness.JSON{"templateID": "web"}), "gvisor")
	if after := admin.awaitPool("web", "container"); after.Hits != before.Hits+1 {
		t.Errorf("the pool was %+v, and is %+v", before, after)
	}

	admin.exits(0, "Preparing the runtime container", "template", "prepare", "--runtime", "container", "base", "web")
	snapshots := func() int {
		entries, err := os.ReadDir(server.DataDir + "/snapshots")
		admin.must(err)
		return len(entries)
	}
	had := snapshots()
	admin.ok("template", "prepare", "--runtime", "gvisor", "heir")
	prepared := snapshots()
	if admin.make(harness.JSON{"templateID": "heir", "runtime": "gvisor"}); prepared != had+1 || snapshots() != prepared {
		t.Errorf("there were %d snapshots, %d once it was prepared, and %d after a create", had, prepared, snapshots())
	}
	admin.exits(1, "was not found", "template", "prepare", "--runtime", "gvisor", "absent")
}

func runtimeIsBounded(t *testing.T, server *harness.Server) {
	admin, other := theAdmin(t, server), newTenant(t, server)
	open, strict, fast := newKeyHolder(t, server, "open"), newKeyHolder(t, server, "strict"), newKeyHolder(t, server, "fast")
	admin.dockerfile("FROM base")
	admin.ok("template", "build", "quick", "--runtime", "container")
	admin.call("PATCH /v2/templates/quick", harness.JSON{"public": true}, nil)
	const quick = "default/quick"

	for holder, cause := range map[*keyHolder]string{open: "does not name it", other.keyHolder: "only the project default"} {
		holder.isRefused("POST /sandboxes", inContainer, 403, cause)
		holder.isRefused("POST /sandboxes", harness.JSON{"templateID": quick}, 403, cause)
		for _, route := range []string{"POST /api/execute", "POST /api/tasks"} {
			holder.isRefused(route, harness.JSON{"command": "true", "runtime": "container"}, 403, cause)
			holder.isRefused(route, harness.JSON{"command": "true", "template": quick}, 403, cause)
		}
	}
	strict.isRefused("POST /sandboxes", inContainer, 403, "allows only the runtime gvisor")
	strict.runsUnder(strict.make(harness.JSON{"templateID": quick}), "gvisor")
	fast.isRefused("POST /sandboxes", harness.JSON{"runtime": "gvisor"}, 403, "allows only the runtime container")
	other.runsUnder(other.make(harness.JSON{"profile": "fast"}), "container")
	admin.exits(1, "only the project default", "sandbox", "create", "--runtime", "container", "--project", other.project)

	other.isRefused("POST /v3/templates", harness.JSON{"name": "mine", "runtime": "container"}, 403, "runtime_forbidden")
	other.isRefused("POST /api/templates/base/prepare?runtime=container", nil, 403, "runtime_forbidden")
	var build rest.RequestedBuild
	other.call("POST /v3/templates", harness.JSON{"name": "mine"}, &build)
	other.isRefused("POST /v2/templates/mine/builds/"+build.BuildID, harness.JSON{"fromTemplate": quick}, 403, "runtime_forbidden")

	inside := open.make(harness.JSON{"templateID": quick, "runtime": "gvisor"})
	if got := open.run(inside, fmt.Sprintf(`curl -s http://%s/sandboxes -d '{"runtime": "container"}'`, agentapi.GatewayIP)); !strings.Contains(got, "does not name it") {
		t.Errorf("at the gateway: %s", got)
	}
	wish := wishFor("strict", 60)
	wish.TemplateID = quick
	admin.runsUnder(open.escalate(wish, "granted").SandboxID, "gvisor")
	admin.runsUnder(open.escalate(wishFor("fast", 60), "granted").SandboxID, "container")
	wish.Profile = "open"
	open.isRefused("POST /api/escalations", wish, 403, "does not name it")

	// Files go anywhere that the key may, and take no runtime with them into a rollback.
	weak := admin.make(inContainer)
	admin.run(weak, "echo saved >note")
	files := admin.snapshot(weak, nil).SnapshotID
	admin.isRefused("POST /sandboxes", harness.JSON{"templateID": files, "profile": "open"}, 403, "does not name it")
	strong := admin.make(harness.JSON{"templateID": files, "runtime": "gvisor"})
	admin.gives(strong, "cat note; rm note", "saved")
	memory := admin.snapshot(strong, nil).SnapshotID
	admin.isRefused("POST /sandboxes", harness.JSON{"templateID": memory, "runtime": "container"}, 400, "keeps its runtime")
	admin.ok("sandbox", "rollback", strong, files)
	admin.runsUnder(strong, "gvisor")
	admin.gives(strong, "cat note", "saved")
	admin.ok("sandbox", "rollback", weak, memory)
	admin.runsUnder(weak, "gvisor")
	for _, id := range server.List(t) {
		admin.ok("sandbox", "kill", id)
	}
}

func runtimeSavesFiles(t *testing.T, server *harness.Server) {
	admin := theAdmin(t, server)
	const why = "the runtime container cannot save memory"
	id := admin.make(harness.JSON{"runtime": "container", "autoPause": true, "volumeMounts": admin.newMount()})
	at := "POST /sandboxes/" + id
	admin.run(id, "echo kept | tee note >/data/note; setsid sleep 999 &>/dev/null &")
	admin.isRefused(at+"/pause", harness.JSON{"memory": true}, 400, why)
	admin.isRefused(at+"/snapshots", harness.JSON{"memory": true}, 400, why)
	admin.isRefused(at+"/fork", nil, 400, why)
	admin.isRefused("POST /sandboxes", harness.JSON{"runtime": "container", "autoPause": true, "autoPauseMemory": true}, 400, why)
	admin.isRefused("POST /sandboxes", harness.JSON{"runtime": "container", "autoResume": harness.JSON{"enabled": true}}, 400, why)
	admin.exits(0, "not its processes", "snapshot", "create", id)
	admin.gives(id, "pgrep -c sleep", "1")
	admin.mentions("/home/user/note", "sandbox", "diff", id)
	var samples []rest.Metric
	if admin.call("GET /sandboxes/"+id+"/metrics", nil, &samples); samples[len(samples)-1].MemUsed == 0 || admin.detail(id).SavesMemory {
		t.Errorf("got %+v and %+v", samples, admin.detail(id))
	}

	admin.exits(0, "not its processes", "sandbox", "pause", id)
	admin.mentions("Paused, with its files only, since "+why, "sandbox", "logs", id)
	admin.mentions("/home/user/note", "sandbox", "diff", id)
	admin.gives(id, "echo $(cat note /data/note; pgrep sleep)", "kept kept")
	admin.call(at+"/timeout", harness.JSON{"timeout": 0}, nil)
	harness.Eventually(t, func() error {
		if got := admin.detail(id); got.PauseMode != rest.SandboxDetailPauseModeFilesystem {
			return fmt.Errorf("it is %s", got.State)
		}
		return nil
	})
	admin.mentions("at its deadline, with its files only", "sandbox", "logs", id)

	const script = `
import sys
from e2b import Sandbox
sandbox = Sandbox.connect(sys.argv[1])
print(sandbox.pause(), sandbox.connect().files.read("note"))`
	if got := harness.Run(t, server.Command(harness.Python(t, "newest"), "-c", script, id)); got.Stdout != "True kept\n\n" {
		t.Errorf("with the SDK's defaults: %s", got)
	}
}

func runtimeAcrossARestart(t *testing.T, server *harness.Server) {
	admin, fast, tasks := theAdmin(t, server), newKeyHolder(t, server, "fast"), taskUser{t, server}
	running, paused := admin.make(inContainer), fast.make(nil)
	admin.run(running, "echo kept >note")
	files := fast.snapshot(paused, nil).SnapshotID
	fast.call("POST /sandboxes/"+paused+"/pause", nil, nil)
	var started []string
	for retries := range 2 {
		task := tasks.submit(harness.JSON{"runtime": "container", "retries": retries, "command": `echo run $CUBBY_TASK_ATTEMPT; ((CUBBY_TASK_ATTEMPT > 1)) || sleep 999`})
		tasks.prints(task.ID, "run 1")
		started = append(started, task.ID)
	}
	server.Options.Flags = append(withProfiles(t, "profiles: {fast: {}}").Flags, "--pool-size", "0")
	server.Restart(t)

	admin.gives(running, "cat note", "kept")
	admin.runsUnder(running, "container")
	task, output := tasks.ends(started[0], "sandbox_lost")
	tasks.blames(task, "while the server stops, with its files only, since the runtime container cannot save memory")
	tasks.same(output, "run 1\n")
	_, output = tasks.ends(started[1], "succeeded")
	tasks.same(output, "run 1\nrun 2\n")

	fast.isRefused("POST /sandboxes/"+paused+"/connect", nil, 403, "no longer allows")
	fast.isRefused("POST /api/sandboxes/"+paused+"/rollback", harness.JSON{"snapshotID": files}, 403, "no longer allows")
	fast.isRefused("POST /sandboxes", harness.JSON{"templateID": files}, 403, "does not name it")
	fast.runsUnder(fast.make(harness.JSON{"templateID": files, "runtime": "gvisor"}), "gvisor")
}
