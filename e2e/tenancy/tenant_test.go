package tenancy

import (
	"encoding/csv"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"cubby/e2e/harness"
	"cubby/e2e/harness/users"
	"cubby/internal/model"
	"cubby/internal/proto/rest"
	"cubby/internal/storage/db"
	"cubby/internal/util/ids"
)

func TestTenants(t *testing.T) {
	t.Parallel()
	server := harness.Start(t, harness.Options{
		Flags: []string{"--price-cpu-hour", "3600", "--price-memory-gb-hour", "0", "--price-storage-gb-month", "0"},
	})
	for name, test := range harness.InOrder(map[string]func(*testing.T, *harness.Server){
		"a project's life":                 projectLife,
		"login":                            loginAndLogout,
		"what runs is bounded":             quotaOnRunning,
		"starts and storage are bounded":   quotaOnStartsAndStorage,
		"a task waits for its quota":       tasksWaitForQuota,
		"paused time is free":              usageLeavesOutPauses,
		"the audit log tells who did what": auditTellsWhoDidWhat,
	}) {
		t.Run(name, func(t *testing.T) { test(t, server) })
	}
}

var fromBase = harness.JSON{"templateID": "base", "timeout": 3600}

func projectLife(t *testing.T, server *harness.Server) {
	n := users.NewTenant(t, server, "--memory", "4G")
	operator := n.Operator
	operator.Exits(1, "is, or was", "project", "create", strings.ToUpper(n.Project))
	operator.Exits(1, "cannot name a project", "project", "create", "--", "-1")
	operator.Exits(1, "cannot be deleted", "project", "delete", "default")
	operator.Exits(1, "not found", "sandbox", "list", "--project", "nowhere")
	operator.Exits(1, "a key of its own", "env", "--project", n.Project)
	operator.IsRefused("PATCH /api/projects/"+n.Project+"/quota", harness.JSON{"cpu": 1}, 400, "there is no quota")
	n.Exits(1, "operator", "project", "quota", n.Project, "--memory", "unlimited")

	id := operator.OK("sandbox", "create", "--project", n.Project)
	n.Mentions("1.0 GiB of 4.0 GiB", "project", "list")
	operator.Prints("theirs", "task", "run", "--project", n.Project, "-c", "echo theirs")
	n.Gets("GET /api/tasks", `"owner":"key:default/admin"`)
	operator.IsRefused("GET /sandboxes/"+id, nil, 404, "not found")
	operator.Exits(1, "sandboxes (1)", "project", "delete", n.Project)
	n.OK("sandbox", "kill", id)
	operator.OK("project", "delete", n.Project)
	n.IsRefused("GET /v2/sandboxes", nil, 401, "key")
	operator.Exits(1, "deleted", "sandbox", "create", "--project", n.Project)
	operator.Mentions("sandbox.kill", "audit", "--project", n.Project)
}

func loginAndLogout(t *testing.T, server *harness.Server) {
	n := users.NewTenant(t, server)
	home := t.TempDir()
	n.Env = []string{"CUBBY_URL=", "CUBBY_API_KEY=", "CUBBY_DATA_DIR=", "XDG_CONFIG_HOME=" + home}
	file := filepath.Join(home, "cubby", "login.json")
	n.Here(`! echo e2b_wrong | $CUBBY login ` + server.URL + `; test ! -e ` + file)
	n.Here(`printf '\xef\xbb\xbf%s\r\n' ` + n.Key + ` | $CUBBY login ` + server.URL + `/`)
	n.Mentions(n.Project, "project", "list")
	if info, err := os.Stat(file); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the login's file is %v, %v", info, err)
	}
	n.Must(os.WriteFile(file, []byte("{"), 0o600))
	n.Exits(1, "cubby login", "project", "list")
	n.OK("logout")
	n.Here("test ! -e " + file)
}

func quotaOnRunning(t *testing.T, server *harness.Server) {
	n := users.NewTenant(t, server, "--sandboxes", "2")
	var asking sync.WaitGroup
	statuses := make([]int, 6)
	for i := range statuses {
		asking.Go(func() { statuses[i] = n.Try("POST /sandboxes", fromBase).Status })
	}
	asking.Wait()
	slices.Sort(statuses)
	if fmt.Sprint(statuses) != "[201 201 429 429 429 429]" {
		t.Fatalf("a burst got %v", statuses)
	}
	var running []harness.Sandbox
	n.Call("GET /v2/sandboxes", nil, &running)
	first, second := running[0].ID, running[1].ID
	n.IsOverQuota("POST /api/execute", harness.JSON{"command": "true"}, "2 of its 2 running sandboxes")
	n.IsOverQuota("POST /sandboxes/"+first+"/fork", nil, "running sandboxes")

	n.OK("sandbox", "pause", first)
	n.SetQuota("--sandboxes", "unlimited", "--cpus", "3")
	n.IsOverQuota("POST /sandboxes/"+first+"/connect", nil, "2 of its 3 CPUs")
	n.IsOverQuota("POST /api/sandboxes", harness.JSON{"templateID": "base", "cpuCount": 4}, "quota_too_small")
	n.SetQuota("--cpus", "unlimited", "--memory", "1G")
	server.Kill9(t)
	server.Restart(t)
	n.IsOverQuota("POST /sandboxes", fromBase, "MB of memory")

	n.SetQuota("--sandboxes", "0")
	server.Restart(t)
	n.Prints("still here", "sandbox", "exec", second, "echo", "still here")
	n.SetQuota("--sandboxes", "1")
	n.OK("sandbox", "kill", second)
	n.Call("POST /sandboxes/"+first+"/connect", nil, nil)
}

func quotaOnStartsAndStorage(t *testing.T, server *harness.Server) {
	n := users.NewTenant(t, server, "--starts-per-hour", "1", "--storage", "20")
	id := n.CreateSandbox(fromBase)
	if wait := n.IsOverQuota("POST /sandboxes", fromBase, "1 starts an hour"); wait < 3000 || wait > 3600 {
		t.Errorf("Retry-After is %d", wait)
	}
	n.SetQuota("--starts-per-hour", "unlimited")
	n.Call("POST /volumes", harness.JSON{"name": "one", "sizeMB": 16}, nil)
	n.IsOverQuota("POST /volumes", harness.JSON{"name": "two", "sizeMB": 16}, "would store 32 MB")

	n.Inside(id, "head -c 8M /dev/urandom >big")
	n.OK("sandbox", "pause", id)
	n.IsOverQuota("POST /sandboxes", fromBase, "quota of 20 MB")
	n.IsOverQuota("POST /v3/templates", harness.JSON{"name": "more"}, "quota of 20 MB")
	n.Call("POST /sandboxes/"+id+"/connect", nil, nil)
	n.Call("POST /sandboxes/"+id+"/snapshots", harness.JSON{"name": "kept", "memory": false}, nil)
	n.IsOverQuota("POST /sandboxes/"+id+"/snapshots", nil, "quota of 20 MB")
	n.OK("snapshot", "delete", "kept")
	n.CreateSandbox(fromBase)
}

func tasksWaitForQuota(t *testing.T, server *harness.Server) {
	n, neighbour := users.NewTenant(t, server, "--cpus", "2"), users.NewTenant(t, server)
	blocker := n.CreateSandbox(fromBase)
	waiting := n.OK("task", "run", "--detach", "-c", "echo at last")
	harness.Eventually(t, func() error {
		if reply := n.Try("GET /api/tasks/"+waiting, nil); !strings.Contains(reply.String(), "2 of its 2 CPUs") {
			return fmt.Errorf("the task is %s", reply)
		}
		return nil
	})
	neighbour.Prints("not held up", "task", "run", "-c", "echo not held up")
	n.OK("sandbox", "kill", blocker)
	n.Prints("at last", "task", "logs", "-f", waiting)
	if result := harness.Run(t, n.Command("task", "run", "--cpus", "3", "-c", "true")); result.ExitCode == 0 ||
		!strings.Contains(result.Stderr, "alone needs 3") {
		t.Errorf("a task that can never fit gave %s", result)
	}
}

func usageLeavesOutPauses(t *testing.T, server *harness.Server) {
	n := users.NewTenant(t, server)
	total := func() rest.UsageRow {
		var report rest.UsageReport
		n.JSON(&report, "usage", "--from", "2h")
		return report.Rows[0]
	}
	id := n.CreateSandbox(fromBase)
	n.Inside(id, "sleep 1")
	n.OK("sandbox", "pause", id)
	paused := total()
	n.Here("sleep 0.5")
	later := total()
	if paused.Starts != 1 || paused.RunningSeconds < 1 || math.Abs(paused.Cost-2*paused.RunningSeconds) > 1e-6 ||
		later.RunningSeconds != paused.RunningSeconds || later.StorageGBHours <= paused.StorageGBHours {
		t.Errorf("usage was %+v, and later %+v", paused, later)
	}
	records, err := csv.NewReader(strings.NewReader(n.Operator.OK("usage", "--all", "--csv", "--from", "2h"))).ReadAll()
	if err != nil || !slices.ContainsFunc(records, func(record []string) bool {
		return record[0] == n.Project && record[7] == fmt.Sprintf("%.6f", paused.Cost)
	}) {
		t.Errorf("the CSV is %q, %v", records, err)
	}
	n.Mentions("CPU HOURS", "usage", "--by", "Day")
	n.Exits(1, "must be like 2026-01-31", "usage", "--from", "31/01/2026")
	n.Exits(1, "operator", "usage", "--all")
}

func auditTellsWhoDidWhat(t *testing.T, server *harness.Server) {
	n := users.NewTenant(t, server)
	agent := &users.KeyHolder{
		CLI: users.NewCLI(t, server), Name: "agent", Key: n.OK("key", "create", "agent", "--profile", "untrusted"),
	}
	id := agent.Field("POST /api/sandboxes", harness.JSON{"templateID": "base", "memoryMB": 128, "timeout": 3600}, "sandboxID")
	n.Inside(id, `getent hosts closed.test; true`)
	harness.Run(t, n.Command("sandbox", "exec", id, "python3", "-c", "import time; held = b'x' * (300 << 20); time.sleep(100)"))
	agent.IsRefused("POST /volumes", harness.JSON{"name": "mine"}, 403, "admin")
	agent.IsRefused("GET /api/audit", nil, 403, "admin")
	escalation := agent.Field("POST /api/escalations", harness.JSON{
		"profile": "trusted", "reason": "to publish", "durationSeconds": 60,
	}, "escalationID")
	n.OK("escalation", "deny", escalation, "--note", "not today")
	n.OK("key", "revoke", "agent")

	harness.Eventually(t, func() error {
		log := strings.Join(strings.Fields(n.OK("audit", "--since", "1h")), " ")
		for _, line := range []string{
			"key:default/admin key.create owner done admin", "key:owner key.create agent done untrusted",
			"key:agent sandbox.create " + id + " done from base", "sandbox:" + id + " egress.dns closed.test refused",
			"server sandbox.memory-kill " + id + " failed Out of memory", "key:agent volume.create - refused",
			"key:agent escalation.requested " + escalation + " done trusted for 1m0s: to publish",
			"key:owner escalation.denied " + escalation + " done not today", "key:owner key.revoke agent done",
		} {
			if !strings.Contains(log, line) {
				return fmt.Errorf("no %q in %s", line, log)
			}
		}
		return nil
	})
	var entries []rest.AuditEntry
	n.JSON(&entries, "audit", "--action", "key", "--actor", "key:owner", "--limit", "1")
	if len(entries) != 1 || entries[0].Action != "key.revoke" {
		t.Errorf("the latest is %+v", entries)
	}
}

func TestASandboxThatDiedUnseenIsChargedToItsDeadline(t *testing.T) {
	t.Parallel()
	server := harness.Start(t, harness.Options{Flags: []string{"--pool-size", "0"}})
	server.Stop(t)
	records, err := db.Open(t.Context(), filepath.Join(server.DataDir, db.FileName))
	harness.Must(t, err)
	lost := model.Sandbox{ID: ids.New(), Project: "default", State: model.Starting}
	lost.Spec.Runtime = "gvisor"
	harness.Must(t, records.InsertSandbox(t.Context(), lost))
	lost.State, lost.MachineID, lost.EndAt = model.Running, ids.New(), time.Now().Add(time.Second)
	harness.Must(t, errors.Join(records.StartSandbox(t.Context(), lost, false, model.Event{}), records.Close()))
	time.Sleep(2 * time.Second)
	server.Restart(t)

	var report rest.UsageReport
	users.Admin(t, server).JSON(&report, "usage", "--from", "2h")
	if len(report.Rows) != 1 || report.Rows[0].RunningSeconds > 1 {
		t.Errorf("usage is %+v", report.Rows)
	}
}
