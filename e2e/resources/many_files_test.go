package resources

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"cubby/e2e/harness"
	"cubby/e2e/harness/users"
	"cubby/internal/host/runtime/hostenv"
	"cubby/internal/proto/rest"
)

// makeFiles prints how many one-byte files it could make, and why no more.
func makeFiles(dir string, count int) string {
	return fmt.Sprintf(`mkdir -p %[1]s; cd %[1]s; perl -e 'for (1 .. %d) { mkdir $d = $_ if $_ %% 1000 == 1;
		open F, ">$d/$_" or $why = $!, last; syswrite F, "x"; $made++ } print "$made $why"'`, dir, count)
}

func wantFileCount(t *testing.T, sb *harness.Sandbox, count int) {
	t.Helper()
	harness.WantOutput(t, sb, "find many -type f | wc -l", strconv.Itoa(count))
}

// useMemory is a command that takes that much memory, and then runs more Perl.
func useMemory(megabytes int, then string) string {
	return fmt.Sprintf(`perl -e '$held = "x"; $held x= %d << 20; %s'`, megabytes, then)
}

// holdMemory returns once it has left a process behind that holds that much.
func holdMemory(megabytes int) string {
	return "mkfifo /dev/shm/ready; setsid " + useMemory(megabytes, `open F, ">/dev/shm/ready"; close F; sleep`) +
		" &>/dev/null & cat /dev/shm/ready"
}

// kernelHeap measures the server's one machine.
func kernelHeap(t *testing.T, s *harness.Server) int64 {
	var record hostenv.Record
	content, err := os.ReadFile(filepath.Join(harness.WantMachines(t, s, 1)[0], "machine.json"))
	harness.Must(t, errors.Join(err, json.Unmarshal(content, &record)))
	memory, err := record.Cgroup.Memory()
	harness.Must(t, err)
	return memory.Anonymous
}

func TestManyFilesSurviveEverySave(t *testing.T) {
	t.Parallel()
	manyFilesSurviveEverySave(t, 128, 20_000, 75)
}

func manyFilesSurviveEverySave(t *testing.T, memoryMB, files, processMB int) {
	s := harness.Start(t, harness.Options{Flags: []string{"--pool-size=0", "--pause-linger=0s"}})
	sb := s.Create(t, harness.JSON{"memoryMB": memoryMB})
	at := "/sandboxes/" + sb.ID
	harness.WantOutput(t, sb, makeFiles("many", files), strconv.Itoa(files))
	sb.Run(t, holdMemory(processMB))
	wantWhole := func(sb *harness.Sandbox) {
		t.Helper()
		wantFileCount(t, sb, files)
		// The guard would have acted by the time that this has its memory.
		harness.WantOutput(t, sb, useMemory(memoryMB*9/10-processMB, "sleep 1")+" && pgrep -cx perl", "1")
	}

	s.Call(t, "POST", at+"/snapshots", harness.JSON{}, nil)
	wantWhole(sb)

	var forks []struct{ Sandbox harness.Sandbox }
	s.Call(t, "POST", at+"/fork", nil, &forks)
	fork := s.Connect(t, forks[0].Sandbox.ID)
	wantWhole(fork)
	fork.Kill(t)
	harness.AwaitStored(t, s, "machines", 1)

	harness.Pause(t, s, sb)
	wantWhole(s.Connect(t, sb.ID))

	s.Stop(t)
	s.Restart(t)
	wantWhole(s.Connect(t, sb.ID))

	s.Call(t, "POST", at+"/pause", harness.JSON{"memory": false}, nil)
	// The agent makes each file again, which on a busy host outlasts the harness's timeout.
	_, err := users.Client(t, s).Connect(t.Context(), sb.ID, rest.ConnectRequest{Timeout: new(3600)})
	harness.Must(t, err)
	wantFileCount(t, sb, files)
	sb.Run(t, useMemory(memoryMB*9/10, "sleep 1"))
	if got := sb.Exec(t, "", useMemory(memoryMB*2, "sleep 60")); !strings.Contains(got.Stderr+got.Reason, "memory") {
		t.Errorf("the files' allowance was lent to a process: %s", got)
	}
}

func TestFilesEndAtTheirLimit(t *testing.T) {
	t.Parallel()
	const limit, full = 136 * 400, "No space left on device"
	s := harness.Start(t, harness.Options{Flags: []string{"--pool-size=0", "--pause-linger=0s"}})
	sb := s.Create(t, harness.JSON{"memoryMB": 136})
	at := "/sandboxes/" + sb.ID
	wantFullAt := func(user, script string, limit int) (made int) {
		t.Helper()
		got := sb.Exec(t, user, script)
		count, why, _ := strings.Cut(got.Stdout, " ")
		if made, _ = strconv.Atoi(count); why != full || made > limit || made < limit-200 {
			t.Fatalf("want ENOSPC at about %d, got %s", limit, got)
		}
		return made
	}
	sb.Run(t, holdMemory(64))
	sb.Run(t, "touch one; mkdir links; sudo touch /usr/bin/yes")
	files := wantFullAt("user", makeFiles("many", 2*limit), limit)
	harness.WantOutput(t, sb, "df --output=itotal,iavail / | tail -1 | xargs", fmt.Sprint(limit, 0))
	// Each of these needs a whiteout.
	if got := sb.Exec(t, "root", "mv ~user/one ~user/two && rm /usr/bin/yes"); got.ExitCode != 0 {
		t.Fatal(got)
	}
	const makeLinks = `perl -e '$n = 0; $n++ while $n < 200000 && link "two", "links/$n"; print "$n $!"'`
	links := wantFullAt("user", makeLinks, limit)
	wantFullAt("user", makeFiles("/dev/shm/many", limit), limit/8)
	wantFullAt("root", makeFiles("/dev/many", limit), 4096)
	sb.Run(t, "rm links/1; ln two links/again")
	// Whiteouts share an inode, so they count as links.
	const makeWhiteouts = `for n in {1..20}; do mknod -m 0 /dev/shm/w$n c 0 0; done 2>&1 | grep -om1 '` + full + `'`
	harness.WantOutput(t, sb, makeWhiteouts, full)

	// The server dies while the heap is swollen by a save, and the next must let that finish.
	before := kernelHeap(t, s)
	go func() { _, _ = s.Try("POST", at+"/snapshots", harness.JSON{}) }()
	harness.Eventually(t, func() error {
		if heap := kernelHeap(t, s); heap < before*3/2 {
			return fmt.Errorf("the heap has grown only from %d to %d", before, heap)
		}
		return nil
	})
	s.Kill9(t)
	s.Restart(t)
	harness.Pause(t, s, s.Connect(t, sb.ID))
	harness.WantOutput(t, s.Connect(t, sb.ID), "touch more{1..9} 2>&1 | grep -om1 '"+full+"'; pgrep -cx perl", full+"\n1")
	harness.WantOutput(t, sb, "rm -f /dev/shm/w*; "+makeWhiteouts, full)

	// The files come back whole even under a smaller size, whose limit they pass.
	s.Call(t, "POST", at+"/pause", harness.JSON{"memory": false}, nil)
	s.Call(t, "POST", at+"/connect", harness.JSON{"timeout": 3600, "memory": false, "memoryMB": 128}, nil)
	wantFileCount(t, sb, files)
	harness.WantOutput(t, sb, "stat -c %h two; touch most{1..9} 2>&1 | grep -om1 '"+full+"'; rm -r many/1; touch again",
		fmt.Sprint(links+1, "\n", full))
}

// What fills gVisor's heap in other ways than files is killed like any other hog.
func TestTheKernelsHeapIsBounded(t *testing.T) {
	t.Parallel()
	sb := harness.Start(t, harness.Options{Flags: []string{"--pool-size=0"}}).Create(t, harness.JSON{"memoryMB": 128})
	got := sb.Exec(t, "",
		`perl -e '$data = "x" x 65536; for (1 .. 30000) { pipe $r[$_], $w[$_] or die $!; `+
			`syswrite $w[$_], $data } print "unharmed"'`)
	if !strings.Contains(got.Stderr+got.Reason, "memory") {
		t.Errorf("got %s", got)
	}
	harness.Eventually(t, func() error {
		if got := sb.Exec(t, "", useMemory(110, "sleep 1")); got.ExitCode != 0 {
			return fmt.Errorf("the memory is not back: %s", got)
		}
		return nil
	})
}
