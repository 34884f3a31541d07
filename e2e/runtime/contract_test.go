package runtime

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"cubby/e2e/harness"
	"cubby/e2e/harness/fixture"
	"cubby/e2e/harness/users"
	"cubby/internal/proto/rest"
)

func TestGVisorContract(t *testing.T) {
	t.Parallel()
	keepsTheContract(t, "gvisor")
}

func TestContainerContract(t *testing.T) {
	t.Parallel()
	keepsTheContract(t, "container")
}

// keepsTheContract is what every runtime must do, in the same words for each.
func keepsTheContract(t *testing.T, runtime string) {
	server := harness.Start(t, harness.Options{Runtime: runtime, Flags: []string{"--pool-size", "0"}})
	sandbox := server.Create(t, nil)
	users.Admin(t, server).RunsUnder(sandbox.ID, runtime)
	sandbox.Kill(t)
	idle := harness.IdleResources(t, server)
	for _, clause := range []struct {
		name string
		test func(*testing.T, *harness.Server, *harness.Sandbox)
	}{
		{"it is a Linux machine", isALinuxMachine},
		{"it sees neither its host nor its neighbour", seesOnlyItself},
		{"its ports are reached, and its use is measured", isReachedAndMeasured},
		{"every kind of file is saved", savesEveryKindOfFile},
		{"a snapshot starts others, and undoes changes", snapshotsAndRollsBack},
		{"memory is kept or refused", keepsOrRefusesMemory},
		{"its death is noticed", isSeenToDie},
	} {
		t.Run(clause.name, func(t *testing.T) {
			clause.test(t, server, server.Create(t, nil))
			for _, id := range server.List(t) {
				server.Call(t, http.MethodDelete, "/sandboxes/"+id, nil, nil)
			}
		})
	}
	t.Run("it leaves nothing", func(t *testing.T) { harness.AwaitResources(t, server, idle) })
	t.Run("it outlives its server", func(t *testing.T) { outlivesItsServer(t, server, server.Create(t, nil)) })
}

func savesMemory(server *harness.Server) bool { return server.Options.Runtime != "container" }

func isALinuxMachine(t *testing.T, _ *harness.Server, sb *harness.Sandbox) {
	for script, want := range harness.InOrder(map[string]string{
		`echo $(id -un; sudo id -u; pwd; hostname)`:                                                  "user 0 /home/user sandbox",
		`cat /etc/shadow 2>&1 | grep -o denied`:                                                      "denied",
		`sudo useradd -m -u 60000 other && sudo stat -c %u:%U /home/other`:                           "60000:other",
		`echo $(cat <(echo pipe) /dev/null; head -c3 /dev/zero | wc -c) >/dev/stdout`:                "pipe 3",
		`script -qc tty /dev/null | grep -o /dev/pts`:                                                "/dev/pts",
		`echo 'int main(){return 7;}' | cc -xc - -o /tmp/a; /tmp/a; echo $?`:                         "7",
		`perl -MIO::Socket -e 'print IO::Socket::INET->new(LocalPort => 80, Listen => 1)->sockport'`: "80",
		// Orphans are reaped, and the agent cannot be signalled away.
		`(true &); sudo kill -9 1; sudo kill 1; sleep .5; pgrep -cr Z; true`:                      "0",
		`sudo mv /usr/share/git-core /usr/share/moved && ls /usr/share/moved | grep -x templates`: "templates",
	}) {
		harness.WantOutput(t, sb, script, want)
	}
}

func seesOnlyItself(t *testing.T, server *harness.Server, sb *harness.Sandbox) {
	neighbour := server.Create(t, nil)
	neighbour.Run(t, harness.StartSleeper+"; echo x | tee /tmp/mark /dev/shm/mark; sudo touch /usr/mark; ipcmk -Q")
	harness.WantOutput(t, sb, `ls file /tmp/mark /dev/shm/mark /usr/mark `+server.DataDir+
		` 2>/dev/null; pgrep -f '[s]leep 9999|[s]erve --listen'; ipcs -q | grep ^0x; true`, "")
	harness.WantOutput(t, sb, `sudo cat /proc/1/environ /proc/self/environ | grep -ac CUBBY_API_KEY; true`, "0")
	if server.Options.Runtime == "gvisor" {
		return
	}
	// Whatever runs on the host for a sandbox is nobody there.
	owners := map[string]bool{}
	for pid := range harness.FootprintOf(server.DataDir).Processes {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		if pid == server.PID() || len(status) == 0 {
			continue
		}
		fields := map[string]string{}
		for line := range strings.Lines(string(status)) {
			name, value, _ := strings.Cut(line, ":")
			fields[name], _, _ = strings.Cut(strings.TrimSpace(value), "\t")
		}
		if uid, _ := strconv.Atoi(fields["Uid"]); uid < 1<<16 || fields["Seccomp"] != "2" {
			t.Errorf("%s has the user %s and the seccomp mode %s", fields["Name"], fields["Uid"], fields["Seccomp"])
		}
		if fields["Name"] != "sleep" {
			owners[fields["Uid"]] = true
		}
	}
	if server.Options.Runtime == "container" {
		if len(owners) != 2 {
			t.Errorf("two containers have the users %v", owners)
		}
		harness.WantOutput(t, sb,
			`sudo sh -c 'unshare -m true; unshare -U true; mknod /tmp/disk b 7 0; `+
				`echo 3 >/proc/sys/vm/drop_caches' 2>&1 | grep -ciE 'denied|not permitted|read-only'; `+
				`sudo cat /proc/kallsyms /proc/keys`, "4")
	}
}

func isReachedAndMeasured(t *testing.T, server *harness.Server, sb *harness.Sandbox) {
	sb.Run(t, `echo served >page; setsid python3 -m http.server -b 127.0.0.1 8000 &>/dev/null &
		setsid perl -e '$held = "x" x 1e6; $held x= 100; sleep' &>/dev/null &`)
	harness.Eventually(t, func() error {
		request := sb.Request(t, http.MethodGet, "/page", nil)
		request.Header.Set("E2b-Sandbox-Port", "8000")
		if reply, err := server.Send(request); err != nil || string(reply.Body) != "served\n" {
			return fmt.Errorf("got %s, %v", reply, err)
		}
		var samples []rest.Metric
		server.Call(t, http.MethodGet, "/sandboxes/"+sb.ID+"/metrics", nil, &samples)
		if last := samples[len(samples)-1]; last.MemUsed < 100e6 || last.MemUsed > 600e6 || last.MemTotal != 1<<30 ||
			last.CPUCount != 2 {
			return fmt.Errorf("got %+v", last)
		}
		return nil
	})
}

func savesEveryKindOfFile(t *testing.T, server *harness.Server, sb *harness.Sandbox) {
	sb.Run(t, strings.Replace(fixture.OddFiles, "300M", "3M", 1))
	before := strings.TrimSpace(sb.Run(t, fixture.ListOddFiles))
	for _, pauseKeepsMemory := range []bool{false, savesMemory(server)} {
		server.Call(t, "POST", "/sandboxes/"+sb.ID+"/pause", harness.JSON{"memory": pauseKeepsMemory}, nil)
		server.Call(t, "POST", "/v2/sandboxes/"+sb.ID+"/connect", harness.JSON{"memory": false}, nil)
		harness.WantOutput(t, sb, fixture.ListOddFiles, before)
	}
	sb.Run(t, "truncate -s 1T huge")
	harness.WantResponse(t, server, "POST", "/sandboxes/"+sb.ID+"/pause", harness.JSON{"memory": false},
		http.StatusInternalServerError, "/home/user/huge")
	harness.WantOutput(t, sb, "echo alive | tee file", "alive")
}

func snapshotsAndRollsBack(t *testing.T, server *harness.Server, sb *harness.Sandbox) {
	admin := users.Admin(t, server)
	sb.Run(t, harness.StartSleeper)
	saved := admin.Snapshot(sb.ID, nil).SnapshotID
	harness.WantSleeper(t, sb, true)
	harness.WantSleeper(t, server.Create(t, harness.JSON{"templateID": saved}), savesMemory(server))
	sb.Run(t, "echo spoilt >file; pkill sleep")
	admin.Mentions("-kept\n+spoilt", "sandbox", "diff", sb.ID, "--since", saved, "--patch")
	admin.OK("sandbox", "rollback", sb.ID, saved)
	harness.WantSleeper(t, sb, savesMemory(server))
	admin.Call("DELETE /templates/"+saved, nil, nil)
}

// drawLots notes the time and a number from the kernel, many times a second, in memory.
const drawLots = `setsid perl -MTime::HiRes=time,sleep -e '
	$SIG{USR1} = sub { open OUT, ">draft"; print OUT @lots; close OUT; rename "draft", "lots" };
	open RANDOM, "/dev/urandom"; open OUT, ">drawing";
	while (1) { sysread RANDOM, $lot, 16; push @lots, unpack("H*", $lot) . " " . time . "\n"; sleep .005 }' &>/dev/null &
	until [ -e drawing ]; do sleep .05; done`

func keepsOrRefusesMemory(t *testing.T, server *harness.Server, sb *harness.Sandbox) {
	at := "/sandboxes/" + sb.ID
	sb.Run(t, drawLots)
	if !savesMemory(server) {
		harness.WantResponse(t, server, "POST", at+"/pause", harness.JSON{"memory": true}, http.StatusBadRequest,
			"cannot save memory")
		harness.WantResponse(t, server, "POST", at+"/fork", nil, http.StatusBadRequest, "cannot save memory")
		harness.WantOutput(t, sb, "pgrep -cx perl", "1")
		return
	}
	paused := time.Now()
	server.Call(t, "POST", at+"/pause", harness.JSON{"memory": true}, nil)
	time.Sleep(3 * time.Second)
	server.Connect(t, sb.ID)
	family := append(strings.Fields(users.Admin(t, server).OK("sandbox", "fork", sb.ID, "--count", "2")), sb.ID)
	if len(family) != 3 {
		t.Fatalf("the family is %q", family)
	}
	drawn := map[string]string{}
	for _, id := range family {
		member := server.Connect(t, id)
		asked := time.Now()
		lots := strings.Fields(member.Run(t, "sleep .2; pkill -USR1 perl; until [ -e lots ]; do sleep .05; done; cat lots"))
		first, _ := strconv.ParseFloat(lots[1], 64)
		last, _ := strconv.ParseFloat(lots[len(lots)-1], 64)
		if int64(first) > paused.Unix()+1 || int64(last) < asked.Unix()-1 || int64(last) > time.Now().Unix()+1 {
			t.Errorf("paused at %d and asked at %d, it drew from %f to %f", paused.Unix(), asked.Unix(), first, last)
		}
		// What two have in common was drawn once, before the fork.
		repeats := 0
		for i := 0; i < len(lots); i += 2 {
			if when, seen := drawn[lots[i]]; seen && when != lots[i+1] {
				repeats++
			}
			drawn[lots[i]] = lots[i+1]
		}
		// A fork may fall between one draw and its time.
		if repeats > 1 {
			t.Errorf("%s drew %d numbers that another had drawn", id, repeats)
		}
	}
}

func isSeenToDie(t *testing.T, server *harness.Server, sb *harness.Sandbox) {
	sb.Run(t, "true")
	for pid := range harness.FootprintOf(server.DataDir).Processes {
		if pid != server.PID() {
			_ = unix.Kill(pid, unix.SIGKILL)
		}
	}
	harness.AwaitGone(t, server, sb.ID)
}

func outlivesItsServer(t *testing.T, server *harness.Server, sb *harness.Sandbox) {
	sb.Run(t, harness.StartSleeper)
	server.Kill9(t)
	server.Restart(t)
	harness.WantSleeper(t, sb, true)
	if got := sb.Exec(t, "", fixture.MemoryHog); got.ExitCode == 0 || !strings.Contains(got.Stderr+got.Reason, "memory") {
		t.Errorf("an adopted sandbox has lost its memory limit: %s", got)
	}
	server.Restart(t)
	harness.WantSleeper(t, sb, savesMemory(server))
	if machines, _ := filepath.Glob(server.DataDir + "/machines/*/machine.json"); len(machines) != 1 {
		t.Errorf("one sandbox has the machines %q", machines)
	}
}
