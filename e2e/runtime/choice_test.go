package runtime

import (
	"fmt"
	"os"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"cubby/e2e/harness"
	"cubby/e2e/harness/fixture"
	"cubby/e2e/harness/users"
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
	options := users.WithProfiles(t, runtimeProfiles)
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
	admin, tasks := users.Admin(t, server), users.NewTasks(t, server)
	admin.RunsUnder(admin.CreateSandbox(nil), "gvisor")
	id := admin.Create("--runtime", "CONTAINER")
	admin.RunsUnder(id, "container")
	admin.Mentions("container", "sandbox", "list")
	admin.Mentions("container", "sandbox", "info", id)

	var ran rest.ExecuteResponse
	admin.Call("POST /api/execute", harness.JSON{"command": "cat /proc/version", "runtime": "Container", "session": "s"}, &ran)
	for _, version := range []string{
		ran.Stdout, admin.OK("run", "--runtime", "container", "cat", "/proc/version"),
		admin.OK("task", "run", "--runtime", "container", "cat", "/proc/version"),
	} {
		tasks.Same(admin.RuntimeWith(version), "container")
	}
	admin.IsRefused("POST /api/execute", harness.JSON{"command": "true", "runtime": "gvisor", "session": "s"}, 409,
		"has the runtime container")
	admin.Call("DELETE /api/execute/sessions/s", nil, nil)

	// A task's session is paused between its tasks, with its files.
	tasks.Runs(harness.JSON{"command": "echo kept >note", "runtime": "container", "session": "s"}, "succeeded")
	_, output := tasks.Runs(harness.JSON{"command": "cat note", "session": "s"}, "succeeded")
	tasks.Same(output, "kept\n")
	admin.IsRefused("POST /api/tasks", harness.JSON{"command": "true", "runtime": "gvisor", "session": "s"}, 409,
		"choice of runtime")
	admin.OK("task", "end-session", "s")

	var runtimes []rest.Runtime
	admin.JSON(&runtimes, "runtime", "list")
	refused := map[string]string{"kata": "there are container, gvisor, microvm"}
	for _, each := range runtimes {
		if each.IsDefault != (each.Name == "gvisor") || each.Available != (each.Reason == "") ||
			each.Name == "container" && each.SavesMemory {
			t.Errorf("got %+v", each)
		}
		if !each.Available {
			refused[each.Name] = "runtime_unavailable"
		}
	}
	for name, cause := range refused {
		admin.IsRefused("POST /sandboxes", harness.JSON{"runtime": name}, 400, cause)
		admin.IsRefused("POST /api/execute", harness.JSON{"runtime": name, "command": "true"}, 400, cause)
		admin.IsRefused("POST /api/tasks", harness.JSON{"runtime": name, "command": "true"}, 400, cause)
		admin.IsRefused("POST /v3/templates", harness.JSON{"runtime": name, "name": "never"}, 400, cause)
		admin.IsRefused("POST /api/templates/base/prepare?runtime="+name, nil, 400, cause)
	}
}

func runtimeOfTemplates(t *testing.T, server *harness.Server) {
	admin := users.Admin(t, server)
	admin.DockerSave("bare.tar", map[string]v1.Image{"bare:1": users.ImageFromBase(t, server, users.BareRoot)})
	admin.OK("template", "import", "bare", "bare.tar", "--runtime", "container")
	builtUnder := func(name, want string, flags ...string) (log string) {
		t.Helper()
		log = admin.Exits(0, "", append([]string{"template", "build", name}, flags...)...).Stderr
		admin.Gets("GET /v2/templates/"+name, `"runtime":"`+want+`"`)
		id := admin.CreateSandbox(harness.JSON{"templateID": name})
		admin.RunsUnder(id, want)
		if admin.RuntimeWith(admin.Run(id, "cat /kernel")) != want {
			t.Errorf("the step of %s did not run under %s:\n%s", name, want, log)
		}
		return log
	}
	admin.Dockerfile("FROM bare", "RUN cat /proc/version >/kernel")
	builtUnder("heir", "container")
	// The same step on the same image is in the cache by now.
	if log := builtUnder("web", "gvisor", append([]string{"--runtime", "gVisor"},
		serviceFlags...)...); !strings.Contains(log, "under the weaker runtime container") {
		t.Errorf("the log does not say where the files come from:\n%s", log)
	}
	admin.Mentions("container", "template", "list")
	admin.Exits(1, "the start command failed", "template", "build", "broken", "--start-cmd", "exit 3", "--ready-cmd", "false")

	// A profile's pool has its runtime, and gives what a create without it does.
	before := admin.AwaitPool("web", "container")
	for _, fresh := range []bool{false, true} {
		id := admin.CreateSandbox(harness.JSON{"profile": "web", "fresh": fresh, "envVars": harness.JSON{"SEEN": "!"}})
		admin.RunsUnder(id, "container")
		admin.Outputs(id, "echo $SEEN $(cat /tmp/service)", "! up")
	}
	admin.RunsUnder(admin.CreateSandbox(harness.JSON{"templateID": "web"}), "gvisor")
	if after := admin.AwaitPool("web", "container"); after.Hits != before.Hits+1 {
		t.Errorf("the pool was %+v, and is %+v", before, after)
	}

	admin.Exits(0, "Preparing the runtime container", "template", "prepare", "--runtime", "container", "base", "web")
	snapshots := func() int {
		entries, err := os.ReadDir(server.DataDir + "/snapshots")
		admin.Must(err)
		return len(entries)
	}
	had := snapshots()
	admin.OK("template", "prepare", "--runtime", "gvisor", "heir")
	prepared := snapshots()
	admin.CreateSandbox(harness.JSON{"templateID": "heir", "runtime": "gvisor"})
	if prepared != had+1 || snapshots() != prepared {
		t.Errorf("there were %d snapshots, %d once it was prepared, and %d after a create", had, prepared, snapshots())
	}
	admin.Exits(1, "was not found", "template", "prepare", "--runtime", "gvisor", "absent")
}

func runtimeIsBounded(t *testing.T, server *harness.Server) {
	admin, other := users.Admin(t, server), users.NewTenant(t, server)
	open, strict, fast := users.NewKeyHolder(t, server, "open"), users.NewKeyHolder(t, server, "strict"),
		users.NewKeyHolder(t, server, "fast")
	admin.Dockerfile("FROM base")
	admin.OK("template", "build", "quick", "--runtime", "container")
	admin.Call("PATCH /v2/templates/quick", harness.JSON{"public": true}, nil)
	const quick = "default/quick"

	for holder, cause := range map[*users.KeyHolder]string{
		open: "does not name it", other.KeyHolder: "only the project default",
	} {
		holder.IsRefused("POST /sandboxes", inContainer, 403, cause)
		holder.IsRefused("POST /sandboxes", harness.JSON{"templateID": quick}, 403, cause)
		for _, route := range []string{"POST /api/execute", "POST /api/tasks"} {
			holder.IsRefused(route, harness.JSON{"command": "true", "runtime": "container"}, 403, cause)
			holder.IsRefused(route, harness.JSON{"command": "true", "template": quick}, 403, cause)
		}
	}
	strict.IsRefused("POST /sandboxes", inContainer, 403, "allows only the runtime gvisor")
	strict.RunsUnder(strict.CreateSandbox(harness.JSON{"templateID": quick}), "gvisor")
	fast.IsRefused("POST /sandboxes", harness.JSON{"runtime": "gvisor"}, 403, "allows only the runtime container")
	other.RunsUnder(other.CreateSandbox(harness.JSON{"profile": "fast"}), "container")
	admin.Exits(1, "only the project default", "sandbox", "create", "--runtime", "container", "--project", other.Project)

	other.IsRefused("POST /v3/templates", harness.JSON{"name": "mine", "runtime": "container"}, 403, "runtime_forbidden")
	other.IsRefused("POST /api/templates/base/prepare?runtime=container", nil, 403, "runtime_forbidden")
	var build rest.RequestedBuild
	other.Call("POST /v3/templates", harness.JSON{"name": "mine"}, &build)
	other.IsRefused("POST /v2/templates/mine/builds/"+build.BuildID, harness.JSON{"fromTemplate": quick}, 403,
		"runtime_forbidden")

	inside := open.CreateSandbox(harness.JSON{"templateID": quick, "runtime": "gvisor"})
	if got := open.Run(inside, fmt.Sprintf(`curl -s http://%s/sandboxes -d '{"runtime": "container"}'`,
		agentapi.GatewayIP)); !strings.Contains(got, "does not name it") {
		t.Errorf("at the gateway: %s", got)
	}
	request := fixture.EscalationRequest("strict", 60)
	request.TemplateID = quick
	admin.RunsUnder(open.Escalate(request, "granted").SandboxID, "gvisor")
	admin.RunsUnder(open.Escalate(fixture.EscalationRequest("fast", 60), "granted").SandboxID, "container")
	request.Profile = "open"
	open.IsRefused("POST /api/escalations", request, 403, "does not name it")

	// Files go anywhere that the key may, and take no runtime with them into a rollback.
	weak := admin.CreateSandbox(inContainer)
	admin.Run(weak, "echo saved >note")
	files := admin.Snapshot(weak, nil).SnapshotID
	admin.IsRefused("POST /sandboxes", harness.JSON{"templateID": files, "profile": "open"}, 403, "does not name it")
	strong := admin.CreateSandbox(harness.JSON{"templateID": files, "runtime": "gvisor"})
	admin.Outputs(strong, "cat note; rm note", "saved")
	memory := admin.Snapshot(strong, nil).SnapshotID
	admin.IsRefused("POST /sandboxes", harness.JSON{"templateID": memory, "runtime": "container"}, 400, "keeps its runtime")
	admin.OK("sandbox", "rollback", strong, files)
	admin.RunsUnder(strong, "gvisor")
	admin.Outputs(strong, "cat note", "saved")
	admin.OK("sandbox", "rollback", weak, memory)
	admin.RunsUnder(weak, "gvisor")
	for _, id := range server.List(t) {
		admin.OK("sandbox", "kill", id)
	}
}

func runtimeSavesFiles(t *testing.T, server *harness.Server) {
	admin := users.Admin(t, server)
	const why = "the runtime container cannot save memory"
	id := admin.CreateSandbox(harness.JSON{"runtime": "container", "autoPause": true, "volumeMounts": admin.NewMount()})
	at := "POST /sandboxes/" + id
	admin.Run(id, "echo kept | tee note >/data/note; setsid sleep 999 &>/dev/null &")
	admin.IsRefused(at+"/pause", harness.JSON{"memory": true}, 400, why)
	admin.IsRefused(at+"/snapshots", harness.JSON{"memory": true}, 400, why)
	admin.IsRefused(at+"/fork", nil, 400, why)
	admin.IsRefused("POST /sandboxes", harness.JSON{"runtime": "container", "autoPause": true, "autoPauseMemory": true}, 400, why)
	admin.IsRefused("POST /sandboxes", harness.JSON{
		"runtime": "container", "autoResume": harness.JSON{"enabled": true},
	}, 400, why)
	admin.Exits(0, "not its processes", "snapshot", "create", id)
	admin.Outputs(id, "pgrep -c sleep", "1")
	admin.Mentions("/home/user/note", "sandbox", "diff", id)
	var samples []rest.Metric
	admin.Call("GET /sandboxes/"+id+"/metrics", nil, &samples)
	if samples[len(samples)-1].MemUsed == 0 || admin.Detail(id).SavesMemory {
		t.Errorf("got %+v and %+v", samples, admin.Detail(id))
	}

	admin.Exits(0, "not its processes", "sandbox", "pause", id)
	admin.Mentions("Paused, with its files only, since "+why, "sandbox", "logs", id)
	admin.Mentions("/home/user/note", "sandbox", "diff", id)
	admin.Outputs(id, "echo $(cat note /data/note; pgrep sleep)", "kept kept")
	admin.Call(at+"/timeout", harness.JSON{"timeout": 0}, nil)
	harness.Eventually(t, func() error {
		if got := admin.Detail(id); got.PauseMode != rest.SandboxDetailPauseModeFilesystem {
			return fmt.Errorf("it is %s", got.State)
		}
		return nil
	})
	admin.Mentions("at its deadline, with its files only", "sandbox", "logs", id)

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
	admin, fast, tasks := users.Admin(t, server), users.NewKeyHolder(t, server, "fast"), users.NewTasks(t, server)
	running, paused := admin.CreateSandbox(inContainer), fast.CreateSandbox(nil)
	admin.Run(running, "echo kept >note")
	files := fast.Snapshot(paused, nil).SnapshotID
	fast.Call("POST /sandboxes/"+paused+"/pause", nil, nil)
	var started []string
	for retries := range 2 {
		task := tasks.Submit(harness.JSON{
			"runtime": "container", "retries": retries,
			"command": `echo run $CUBBY_TASK_ATTEMPT; ((CUBBY_TASK_ATTEMPT > 1)) || sleep 999`,
		})
		tasks.Prints(task.ID, "run 1")
		started = append(started, task.ID)
	}
	server.Options.Flags = append(users.WithProfiles(t, "profiles: {fast: {}}").Flags, "--pool-size", "0")
	server.Restart(t)

	admin.Outputs(running, "cat note", "kept")
	admin.RunsUnder(running, "container")
	task, output := tasks.Ends(started[0], "sandbox_lost")
	tasks.Blames(task, "while the server stops, with its files only, since the runtime container cannot save memory")
	tasks.Same(output, "run 1\n")
	_, output = tasks.Ends(started[1], "succeeded")
	tasks.Same(output, "run 1\nrun 2\n")

	fast.IsRefused("POST /sandboxes/"+paused+"/connect", nil, 403, "no longer allows")
	fast.IsRefused("POST /api/sandboxes/"+paused+"/rollback", harness.JSON{"snapshotID": files}, 403, "no longer allows")
	fast.IsRefused("POST /sandboxes", harness.JSON{"templateID": files}, 403, "does not name it")
	fast.RunsUnder(fast.CreateSandbox(harness.JSON{"templateID": files, "runtime": "gvisor"}), "gvisor")
}

// serviceFlags give a template a service that notes what it sees of a create's variables.
var serviceFlags = []string{"--start-cmd", `echo "up$SEEN" >>/tmp/service; sleep infinity`, "--ready-cmd", "test -s /tmp/service"}
