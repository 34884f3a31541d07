//go:build privileged

package agent

import (
	"fmt"
	"net/http"
	"os"
	"strconv"
	"strings"
	"testing"

	"connectrpc.com/connect"

	"cubby/internal/proto/controlpb"
	"cubby/internal/proto/processpb"
)

const memoryReason = "out of memory: the sandbox's limit is 1024 MB"

func (a *testAgent) killForMemory(group string) {
	a.Helper()
	number, err := strconv.ParseInt(strings.TrimSpace(group), 10, 32)
	a.ok(err)
	must(a, a.control.KillForMemory, &controlpb.KillForMemoryRequest{ProcessGroups: []int32{int32(number)}, LimitBytes: 1 << 30})
}

func TestKillForMemoryFailsOnlyTheOwner(t *testing.T) {
	a := startAgent(t)
	bystander := a.spawn("sleep 300")
	for script, code := range map[string]int{
		"echo $$ ready; kill -STOP 0":                       -1,
		"set -m; sleep 300 & echo $! ready; wait; true":     137,
		`setsid sh -c 'echo $$ ready; sleep 300' & wait $!`: 137,
	} {
		s := a.spawn(script)
		a.killForMemory(s.await("ready"))
		a.equal([]any{s.wait().end.GetExitCode(), s.end.GetError()}, []any{code, memoryReason})
		a.contains(s.stderr.String(), memoryReason+"\n")
	}
	a.kill(bystander.pid)
	a.equal(bystander.wait().end.GetError(), "signal: killed")
	failsWith(a, connect.CodeInvalidArgument, a.control.KillForMemory, &controlpb.KillForMemoryRequest{ProcessGroups: []int32{1}})
}

func TestACommandKeepsASandboxFromBeingIdle(t *testing.T) {
	a := startAgent(t)
	s := a.spawn("sleep 300")
	a.equal(a.isIdle(), false)
	a.kill(s.pid)
	s.wait()
	a.eventually("it is idle", a.isIdle)
}

func TestShellSurvivesTheKillOfItsJob(t *testing.T) {
	a := startAgent(t)
	s := a.shell()
	s.typeIn("sh -c 'echo $$ > job; echo re\"\"ady; exec sleep 300'\n")
	s.await("ready")
	a.killForMemory(a.get("job"))
	s.await(memoryReason)
	s.typeIn("exit 0\n")
	a.equal(s.wait().end.GetStatus(), "exit status 0")
}

func TestInitAfterRestoreDropsOldConnections(t *testing.T) {
	a := startAgent(t)
	dead := a.spawn("head -c 100000000 /dev/zero && touch finished")
	must(a, a.control.Init, &controlpb.InitRequest{Restored: true, Env: map[string]string{"A": "b"}})
	a.eventually("the command is free of its reader", func() bool { return a.exists("finished") })
	a.equal(dead.wait().err != nil, true)
	_, _, envs := a.request("GET", "/envs", nil)
	a.equal(envs, `{"A":"b"}`+"\n")
}

func TestWarmLeavesNoTrace(t *testing.T) {
	a := startAgent(t)
	a.put(".bash_profile", "echo $$ > ~/warmed")
	must(a, a.control.Warm, &controlpb.WarmRequest{})
	pid, err := strconv.ParseUint(strings.TrimSpace(a.get("warmed")), 10, 32)
	a.ok(err)
	a.equal(connect.CodeOf(a.connect(uint32(pid)).err), connect.CodeNotFound)
	a.equal(len(must(a, a.processes.List, &processpb.ListRequest{}).GetProcesses()), 0)
}

func TestHealthUsageAndMetrics(t *testing.T) {
	a := startAgent(t)
	status, _, _ := a.request("GET", "/health", nil)
	a.equal(status, http.StatusNoContent)
	a.mountDisk("..", "8m")
	a.put("../file", strings.Repeat("x", 1<<20))
	usage := must(a, a.control.Usage, &controlpb.UsageRequest{})
	a.equal([]uint64{usage.GetDiskUsed(), usage.GetDiskTotal()}, []int{1 << 20, 8 << 20})
	_, _, metrics := a.request("GET", "/metrics", nil)
	a.contains(metrics, `"disk_total":8388608,"disk_used":1048576`)
}

func TestNetworkFilesReplaceLinksAndSurviveAFullDisk(t *testing.T) {
	a := startAgent(t)
	a.mountDisk("etc", "64k")
	a.put("elsewhere", "kept")
	a.ok(os.Symlink("../elsewhere", a.path("etc/resolv.conf")), writeNetworkFiles(a.path("etc")))
	a.equal(a.get("etc/resolv.conf")+a.get("elsewhere"), "nameserver 169.254.77.1\nkept")

	a.put("etc/hosts", "old")
	a.spawn("cat /dev/zero > etc/filler").wait()
	a.contains(fmt.Sprint(writeNetworkFiles(a.path("etc"))), "no space left")
	a.equal(a.run("cat etc/hosts; ls etc | xargs"), "oldfiller hostname hosts resolv.conf\n")
}
