package e2e

import (
	"encoding/csv"
	"errors"
	"fmt"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"cubby/e2e/harness"
	"cubby/internal/model"
	"cubby/internal/proto/rest"
	"cubby/internal/storage/db"
	"cubby/internal/util/ids"
)

func TestTenants(t *testing.T) {
	t.Parallel()
	server := harness.Start(t, harness.Options{Flags: []string{"--price-cpu-hour", "3600", "--price-memory-gb-hour", "0", "--price-storage-gb-month", "0"}})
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

func (h *keyHolder) isOverQuota(route string, in any, cause string) (retryAfter int) {
	h.t.Helper()
	reply := h.try(route, in)
	retryAfter, _ = strconv.Atoi(reply.Header.Get("Retry-After"))
	if reply.Status != http.StatusTooManyRequests || retryAfter < 1 || !strings.Contains(string(reply.Body), cause) {
		h.t.Fatalf("%s: want 429 with Retry-After and %q, got %s %v", route, cause, reply, reply.Header)
	}
	return retryAfter
}

func projectLife(t *testing.T, server *harness.Server) {
	n := newTenant(t, server, "--memory", "4G")
	operator := n.operator
	operator.exits(1, "is, or was", "project", "create", strings.ToUpper(n.project))
	operator.exits(1, "cannot name a project", "project", "create", "--", "-1")
	operator.exits(1, "cannot be deleted", "project", "delete", "default")
	operator.exits(1, "not found", "sandbox", "list", "--project", "nowhere")
	operator.exits(1, "a key of its own", "env", "--project", n.project)
	operator.isRefused("PATCH /api/projects/"+n.project+"/quota", harness.JSON{"cpu": 1}, 400, "there is no quota")
	n.exits(1, "operator", "project", "quota", n.project, "--memory", "unlimited")

	id := operator.ok("sandbox", "create", "--project", n.project)
	n.mentions("1.0 GiB of 4.0 GiB", "project", "list")
	operator.prints("theirs", "task", "run", "--project", n.project, "-c", "echo theirs")
	n.isTold("GET /api/tasks", `"owner":"key:default/admin"`)
	operator.isRefused("GET /sandboxes/"+id, nil, 404, "not found")
	operator.exits(1, "sandboxes (1)", "project", "delete", n.project)
	n.ok("sandbox", "kill", id)
	operator.ok("project", "delete", n.project)
	n.isRefused("GET /v2/sandboxes", nil, 401, "key")
	operator.exits(1, "deleted", "sandbox", "create", "--project", n.project)
	operator.mentions("sandbox.kill", "audit", "--project", n.project)
}

func loginAndLogout(t *testing.T, server *harness.Server) {
	n := newTenant(t, server)
	home := t.TempDir()
	n.env = []string{"CUBBY_URL=", "CUBBY_API_KEY=", "CUBBY_DATA_DIR=", "XDG_CONFIG_HOME=" + home}
	file := filepath.Join(home, "cubby", "login.json")
	n.here(`! echo e2b_wrong | $CUBBY login ` + server.URL + `; test ! -e ` + file)
	n.here(`printf '\xef\xbb\xbf%s\r\n' ` + n.key + ` | $CUBBY login ` + server.URL + `/`)
	n.mentions(n.project, "project", "list")
	if info, err := os.Stat(file); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the login's file is %v, %v", info, err)
	}
	n.must(os.WriteFile(file, []byte("{"), 0o600))
	n.exits(1, "cubby login", "project", "list")
	n.ok("logout")
	n.here("test ! -e " + file)
}

func quotaOnRunning(t *testing.T, server *harness.Server) {
	n := newTenant(t, server, "--sandboxes", "2")
	var asking sync.WaitGroup
	statuses := make([]int, 6)
	for i := range statuses {
		asking.Go(func() { statuses[i] = n.try("POST /sandboxes", fromBase).Status })
	}
	asking.Wait()
	if slices.Sort(statuses); fmt.Sprint(statuses) != "[201 201 429 429 429 429]" {
		t.Fatalf("a burst got %v", statuses)
	}
	var running []harness.Sandbox
	n.call("GET /v2/sandboxes", nil, &running)
	first, second := running[0].ID, running[1].ID
	n.isOverQuota("POST /api/execute", harness.JSON{"command": "true"}, "2 of its 2 running sandboxes")
	n.isOverQuota("POST /sandboxes/"+first+"/fork", nil, "running sandboxes")

	n.ok("sandbox", "pause", first)
	n.setQuota("--sandboxes", "unlimited", "--cpus", "3")
	n.isOverQuota("POST /sandboxes/"+first+"/connect", nil, "2 of its 3 CPUs")
	n.isOverQuota("POST /api/sandboxes", harness.JSON{"templateID": "base", "cpuCount": 4}, "quota_too_small")
	n.setQuota("--cpus", "unlimited", "--memory", "1G")
	server.Kill9(t)
	server.Restart(t)
	n.isOverQuota("POST /sandboxes", fromBase, "MB of memory")

	n.setQuota("--sandboxes", "0")
	server.Restart(t)
	n.prints("still here", "sandbox", "exec", second, "echo", "still here")
	n.setQuota("--sandboxes", "1")
	n.ok("sandbox", "kill", second)
	n.call("POST /sandboxes/"+first+"/connect", nil, nil)
}

func quotaOnStartsAndStorage(t *testing.T, server *harness.Server) {
	n := newTenant(t, server, "--starts-per-hour", "1", "--storage", "20")
	id := n.make(fromBase)
	if wait := n.isOverQuota("POST /sandboxes", fromBase, "1 starts an hour"); wait < 3000 || wait > 3600 {
		t.Errorf("Retry-After is %d", wait)
	}
	n.setQuota("--starts-per-hour", "unlimited")
	n.call("POST /volumes", harness.JSON{"name": "one", "sizeMB": 16}, nil)
	n.isOverQuota("POST /volumes", harness.JSON{"name": "two", "sizeMB": 16}, "would store 32 MB")

	n.inside(id, "head -c 8M /dev/urandom >big")
	n.ok("sandbox", "pause", id)
	n.isOverQuota("POST /sandboxes", fromBase, "quota of 20 MB")
	n.isOverQuota("POST /v3/templates", harness.JSON{"name": "more"}, "quota of 20 MB")
	n.call("POST /sandboxes/"+id+"/connect", nil, nil)
	n.call("POST /sandboxes/"+id+"/snapshots", harness.JSON{"name": "kept", "memory": false}, nil)
	n.isOverQuota("POST /sandboxes/"+id+"/snapshots", nil, "quota of 20 MB")
	n.ok("snapshot", "delete", "kept")
	n.make(fromBase)
}

func tasksWaitForQuota(t *testing.T, server *harness.Server) {
	n, neighbour := newTenant(t, server, "--cpus", "2"), newTenant(t, server)
	blocker := n.make(fromBase)
	waiting := n.ok("task", "run", "--detach", "-c", "echo at last")
	harness.Eventually(t, func() error {
		if reply := n.try("GET /api/tasks/"+waiting, nil); !strings.Contains(reply.String(), "2 of its 2 CPUs") {
			return fmt.Errorf("the task is %s", reply)
		}
		return nil
	})
	neighbour.prints("not held up", "task", "run", "-c", "echo not held up")
	n.ok("sandbox", "kill", blocker)
	n.prints("at last", "task", "logs", "-f", waiting)
	if result := harness.Run(t, n.command("task", "run", "--cpus", "3", "-c", "true")); result.ExitCode == 0 || !strings.Contains(result.Stderr, "alone needs 3") {
		t.Errorf("a task that can never fit gave %s", result)
	}
}

func usageLeavesOutPauses(t *testing.T, server *harness.Server) {
	n := newTenant(t, server)
	total := func() rest.UsageRow {
		var report rest.UsageReport
		n.json(&report, "usage", "--from", "2h")
		return report.Rows[0]
	}
	id := n.make(fromBase)
	n.inside(id, "sleep 1")
	n.ok("sandbox", "pause", id)
	paused := total()
	n.here("sleep 0.5")
	later := total()
	if paused.Starts != 1 || paused.RunningSeconds < 1 || math.Abs(paused.Cost-2*paused.RunningSeconds) > 1e-6 ||
		later.RunningSeconds != paused.RunningSeconds || later.StorageGBHours <= paused.StorageGBHours {
		t.Errorf("usage was %+v, and later %+v", paused, later)
	}
	records, err := csv.NewReader(strings.NewReader(n.operator.ok("usage", "--all", "--csv", "--from", "2h"))).ReadAll()
	if err != nil || !slices.ContainsFunc(records, func(record []string) bool {
		return record[0] == n.project && record[7] == fmt.Sprintf("%.6f", paused.Cost)
	}) {
		t.Errorf("the CSV is %q, %v", records, err)
	}
	n.mentions("CPU HOURS", "usage", "--by", "Day")
	n.exits(1, "must be like 2026-01-31", "usage", "--from", "31/01/2026")
	n.exits(1, "operator", "usage", "--all")
}

func auditTellsWhoDidWhat(t *testing.T, server *harness.Server) {
	n := newTenant(t, server)
	agent := &keyHolder{newCLIUser(t, server), "agent", n.ok("key", "create", "agent", "--profile", "untrusted")}
	id := agent.field("POST /api/sandboxes", harness.JSON{"templateID": "base", "memoryMB": 128, "timeout": 3600}, "sandboxID")
	n.inside(id, `getent hosts closed.test; true`)
	harness.Run(t, n.command("sandbox", "exec", id, "python3", "-c", "import time; held = b'x' * (300 << 20); time.sleep(100)"))
	agent.isRefused("POST /volumes", harness.JSON{"name": "mine"}, 403, "admin")
	agent.isRefused("GET /api/audit", nil, 403, "admin")
	escalation := agent.field("POST /api/escalations", harness.JSON{"profile": "trusted", "reason": "to publish", "durationSeconds": 60}, "escalationID")
	n.ok("escalation", "deny", escalation, "--note", "not today")
	n.ok("key", "revoke", "agent")

	harness.Eventually(t, func() error {
		log := strings.Join(strings.Fields(n.ok("audit", "--since", "1h")), " ")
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
	if n.json(&entries, "audit", "--action", "key", "--actor", "key:owner", "--limit", "1"); len(entries) != 1 || entries[0].Action != "key.revoke" {
		t.Errorf("the latest is %+v", entries)
	}
}

func TestASandboxThatDiedUnseenIsChargedToItsDeadline(t *testing.T) {
	t.Parallel()
	server := harness.Start(t, harness.Options{Flags: []string{"--pool-size", "0"}})
	server.Stop(t)
	records, err := db.Open(t.Context(), filepath.Join(server.DataDir, db.FileName))
	check(t, err)
	lost := model.Sandbox{ID: ids.New(), Project: "default", State: model.Starting}
	lost.Spec.Runtime = "gvisor"
	check(t, records.InsertSandbox(t.Context(), lost))
	lost.State, lost.MachineID, lost.EndAt = model.Running, ids.New(), time.Now().Add(time.Second)
	check(t, errors.Join(records.StartSandbox(t.Context(), lost, false, model.Event{}), records.Close()))
	time.Sleep(2 * time.Second)
	server.Restart(t)

	var report rest.UsageReport
	if theAdmin(t, server).json(&report, "usage", "--from", "2h"); len(report.Rows) != 1 || report.Rows[0].RunningSeconds > 1 {
		t.Errorf("usage is %+v", report.Rows)
	}
}
