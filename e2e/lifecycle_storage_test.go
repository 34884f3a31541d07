package e2e

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"cubby/e2e/harness"
)

// startSleeper leaves a process that only a memory snapshot can keep.
const startSleeper = `setsid sleep 9999 >/dev/null 2>&1 & echo kept >file`

func wantOutput(t *testing.T, sb *harness.Sandbox, script, want string) {
	t.Helper()
	if got := strings.TrimSpace(sb.Run(t, script)); got != want {
		t.Fatalf("%s printed %q, want %q", script, got, want)
	}
}

func wantSleeper(t *testing.T, sb *harness.Sandbox, alive bool) {
	t.Helper()
	wantOutput(t, sb, `cat file; pgrep -cx sleep; true`, map[bool]string{true: "kept\n1", false: "kept\n0"}[alive])
}

func wantRefusal(t *testing.T, s *harness.Server, method, path string, body any, status int, words string) {
	t.Helper()
	reply, err := s.Try(method, path, body)
	if err != nil || reply.Status != status || !strings.Contains(string(reply.Body), words) {
		t.Fatalf("%s %s gave %v and %v, want %d with %q", method, path, reply, err, status, words)
	}
}

// awaitReply waits for a status, and a text in the body.
func awaitReply(t *testing.T, server *harness.Server, method, path string, status int, text string) (reply harness.Reply) {
	t.Helper()
	harness.Eventually(t, func() (err error) {
		if reply, err = server.Try(method, path, nil); err != nil || reply.Status != status || !strings.Contains(string(reply.Body), text) {
			return fmt.Errorf("%s %s: want %d and %q, got %s, %v", method, path, status, text, reply, err)
		}
		return nil
	})
	return reply
}

// stored lists a folder of the data directory, without the caches of templates.
func stored(s *harness.Server, folder string) []string {
	found, _ := filepath.Glob(filepath.Join(s.DataDir, folder, "*"))
	return slices.DeleteFunc(found, func(path string) bool { return strings.HasPrefix(filepath.Base(path), "cache-") })
}

func awaitStored(t *testing.T, s *harness.Server, folder string, count int) {
	t.Helper()
	harness.Eventually(t, func() error {
		if found := stored(s, folder); len(found) != count {
			return fmt.Errorf("%s holds %v, want %d", folder, found, count)
		}
		return nil
	})
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestPauseOnAFullDiskLeavesTheSandboxRunning(t *testing.T) {
	s := harness.Start(t, harness.Options{Flags: []string{"--pool-size=0"}})
	sb := s.Create(t, nil)
	sb.Run(t, startSleeper+"; head -c 4M /dev/urandom >large")
	snapshots := filepath.Join(s.DataDir, "snapshots")
	check(t, unix.Mount("full", snapshots, "tmpfs", 0, "size=1m"))
	t.Cleanup(func() { _ = unix.Unmount(snapshots, unix.MNT_DETACH) })

	for _, path := range []string{"/pause", "/snapshots"} {
		for _, memory := range []bool{true, false} {
			wantRefusal(t, s, "POST", "/sandboxes/"+sb.ID+path, harness.JSON{"memory": memory}, http.StatusInsufficientStorage, "keeps running")
			wantSleeper(t, sb, true)
		}
	}
	awaitStored(t, s, "snapshots", 0)
	check(t, os.WriteFile(filepath.Join(snapshots, "the room is free again"), make([]byte, 900<<10), 0o600))

	// A server that cannot save it on the way out leaves it for the next.
	check(t, unix.Kill(s.PID(), unix.SIGTERM))
	harness.Eventually(t, func() error {
		if unix.Kill(s.PID(), 0) == nil {
			return fmt.Errorf("the server still runs")
		}
		return nil
	})
	check(t, unix.Unmount(snapshots, unix.MNT_DETACH))
	s.Restart(t)
	wantSleeper(t, sb, true)
	s.Call(t, "POST", "/sandboxes/"+sb.ID+"/pause", nil, nil)
	wantSleeper(t, s.Connect(t, sb.ID), true)
}

func TestFailedRestoreKeepsTheSnapshot(t *testing.T) {
	s := harness.Start(t, harness.Options{Flags: []string{"--pool-size=0"}})
	sb := s.Create(t, nil)
	sb.Run(t, startSleeper)
	s.Call(t, "POST", "/sandboxes/"+sb.ID+"/pause", nil, nil)
	state := filepath.Join(stored(s, "snapshots")[0], "memory", "checkpoint.img")
	whole, err := os.ReadFile(state)
	check(t, err)

	for _, damaged := range [][]byte{whole[:len(whole)/2], make([]byte, len(whole))} {
		check(t, os.WriteFile(state, damaged, 0o600))
		wantRefusal(t, s, "POST", "/v2/sandboxes/"+sb.ID+"/connect", nil, http.StatusInternalServerError, "its snapshot is kept: the snapshot is damaged")
		awaitStored(t, s, "machines", 0)
	}
	check(t, os.WriteFile(state, whole, 0o600))
	wantSleeper(t, s.Connect(t, sb.ID), true)

	// A tar that is cut between two files would look whole.
	s.Call(t, "POST", "/sandboxes/"+sb.ID+"/pause", harness.JSON{"memory": false}, nil)
	awaitStored(t, s, "snapshots", 1)
	check(t, os.Truncate(filepath.Join(stored(s, "snapshots")[0], "files.tar"), 0))
	wantRefusal(t, s, "POST", "/v2/sandboxes/"+sb.ID+"/connect", nil, http.StatusInternalServerError, "the snapshot is damaged")

	// A template's own snapshot is only a cache.
	caches, _ := filepath.Glob(filepath.Join(s.DataDir, "snapshots", "cache-*", "memory", "checkpoint.img"))
	check(t, os.Truncate(caches[0], 100))
	wantOutput(t, s.Create(t, nil), "echo hi", "hi")
}

func TestSandboxesOutliveAnUpgrade(t *testing.T) {
	s := harness.Start(t, harness.Options{Flags: []string{"--pool-size=0"}})
	build, err := os.ReadFile(s.Options.Binary)
	check(t, err)
	next := append(slices.Clone(build), "another build"...)
	wantBuild := func(sb *harness.Sandbox, build []byte) {
		t.Helper()
		wantOutput(t, sb, "sha256sum </.cubby/agent", fmt.Sprintf("%x  -", sha256.Sum256(build)))
	}
	paused, suspended := s.Create(t, nil), s.Create(t, nil)
	paused.Run(t, startSleeper)
	suspended.Run(t, startSleeper)
	s.Call(t, "POST", "/sandboxes/"+paused.ID+"/pause", nil, nil)

	s.Options.Binary = filepath.Join(t.TempDir(), "cubby")
	check(t, os.WriteFile(s.Options.Binary, next, 0o755))
	s.Restart(t)
	wantSleeper(t, suspended, true)
	wantBuild(suspended, build)
	suspended.Kill(t)
	fresh := s.Create(t, nil)
	wantBuild(fresh, next)
	wantSleeper(t, s.Connect(t, paused.ID), true)

	s.Call(t, "POST", "/sandboxes/"+paused.ID+"/pause", nil, nil)
	s.Call(t, "POST", "/v2/sandboxes/"+paused.ID+"/connect", harness.JSON{"memory": false, "memoryMB": 512}, nil)
	wantSleeper(t, paused, false)
	wantBuild(paused, next)
	wantOutput(t, paused, "awk '/MemTotal/ {print $2/1024}' /proc/meminfo", "512")

	s.Kill9(t)
	s.Restart(t)
	awaitStored(t, s, "binaries", 1)
	awaitStored(t, s, "snapshots", 0)
}

// oddFiles makes one of everything that a file system can hold, and a file larger than the sandbox's memory.
const oddFiles = `set -e
mkdir -p work/empty && cd work
head -c 5000 /dev/urandom >'a b'; ln 'a b' hard; ln -s /nowhere link; mkfifo pipe
truncate -s 30M holes; echo middle | dd of=holes seek=3000 conv=notrunc status=none
head -c 300M <(yes) >large; echo tmp >/tmp/kept
sudo install -m 4750 -o daemon -g 7 /bin/true setuid
sudo rm /usr/bin/jq /usr/bin/less; sudo rm -r /usr/share/git-core; sudo mkdir /usr/share/git-core`

const listOddFiles = `cd work; stat -c '%N %F %a %u %g %h %s' * | grep -v directory; sudo cksum 'a b' holes large setuid /tmp/kept
ls -A empty /usr/share/git-core; ls /usr/bin/{jq,less} 2>&1; true`

func TestFilesOnlyPauseKeepsEveryKindOfFile(t *testing.T) {
	s := harness.Start(t, harness.Options{Flags: []string{"--pool-size=0"}})
	sb := s.Create(t, harness.JSON{"memoryMB": 128})
	sb.Run(t, oddFiles)
	before := strings.TrimSpace(sb.Run(t, listOddFiles))
	for _, pauseKeepsMemory := range []bool{false, true} {
		s.Call(t, "POST", "/sandboxes/"+sb.ID+"/pause", harness.JSON{"memory": pauseKeepsMemory}, nil)
		s.Call(t, "POST", "/v2/sandboxes/"+sb.ID+"/connect", harness.JSON{"memory": false}, nil)
		wantOutput(t, sb, listOddFiles, before)
	}

	sb.Run(t, "truncate -s 1T huge")
	wantRefusal(t, s, "POST", "/sandboxes/"+sb.ID+"/pause", harness.JSON{"memory": false}, http.StatusInternalServerError, "/home/user/huge")
	wantOutput(t, sb, "echo alive", "alive")
}

func TestDiffAndRollback(t *testing.T) {
	s := harness.Start(t, harness.Options{Flags: []string{"--pool-size=0"}})
	sb := s.Create(t, nil)
	wantDiff := func(sb *harness.Sandbox, query, want, inPatch string) {
		t.Helper()
		var diff struct {
			Changes []struct{ Kind, Path string }
			Patch   string
		}
		s.Call(t, "GET", "/api/sandboxes/"+sb.ID+"/diff?patch=true&"+query, nil, &diff)
		if got := fmt.Sprint(diff.Changes); got != want || !strings.Contains(diff.Patch, inPatch) {
			t.Fatalf("the diff is %s, want %s with %q in:\n%s", got, want, inPatch, diff.Patch)
		}
	}
	wantDiff(sb, "", "[]", "")
	sb.Run(t, startSleeper+"; sudo rm /usr/bin/jq")
	wantDiff(sb, "path=/home", "[{added /home/user/file}]", "+kept")
	wantDiff(sb, "path=/usr", "[{removed /usr/bin/jq}]", "")

	var snapshot struct{ SnapshotID string }
	s.Call(t, "POST", "/sandboxes/"+sb.ID+"/snapshots", harness.JSON{"name": "Good"}, &snapshot)
	child := s.Create(t, harness.JSON{"templateID": "good"})
	for _, each := range []*harness.Sandbox{sb, child} {
		each.Run(t, "echo spoilt >file; pkill sleep")
	}
	wantDiff(child, "", "[{changed /home/user/file}]", "-kept\n+spoilt")
	s.Call(t, "POST", "/sandboxes/"+sb.ID+"/pause", nil, nil)
	wantDiff(sb, "since=good", "[{changed /home/user/file}]", "-kept\n+spoilt")

	wantRefusal(t, s, "POST", "/api/sandboxes/"+sb.ID+"/rollback", harness.JSON{"snapshotID": "base"}, http.StatusBadRequest, "not a snapshot")
	s.Call(t, "POST", "/api/sandboxes/"+sb.ID+"/rollback", harness.JSON{"snapshotID": snapshot.SnapshotID}, nil)
	wantSleeper(t, sb, true)
	wantOutput(t, sb, "echo $E2B_SANDBOX_ID", sb.ID)

	// Using a name again, and deleting it, leave nothing behind.
	s.Call(t, "POST", "/sandboxes/"+sb.ID+"/snapshots", harness.JSON{"name": "good"}, nil)
	awaitStored(t, s, "snapshots", 1)
	s.Call(t, "DELETE", "/templates/good", nil, nil)
	awaitStored(t, s, "snapshots", 0)
	wantOutput(t, child, "cat file", "spoilt")
}
