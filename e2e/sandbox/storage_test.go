package sandbox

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
	"cubby/e2e/harness/fixture"
)

func TestPauseOnAFullDiskLeavesTheSandboxRunning(t *testing.T) {
	s := harness.Start(t, harness.Options{Flags: []string{"--pool-size=0"}})
	sb := s.Create(t, nil)
	sb.Run(t, harness.StartSleeper+"; head -c 4M /dev/urandom >large")
	snapshots := filepath.Join(s.DataDir, "snapshots")
	harness.Must(t, unix.Mount("full", snapshots, "tmpfs", 0, "size=1m"))
	t.Cleanup(func() { _ = unix.Unmount(snapshots, unix.MNT_DETACH) })

	for _, path := range []string{"/pause", "/snapshots"} {
		for _, memory := range []bool{true, false} {
			harness.WantResponse(t, s, "POST", "/sandboxes/"+sb.ID+path, harness.JSON{"memory": memory},
				http.StatusInsufficientStorage, "keeps running")
			harness.WantSleeper(t, sb, true)
		}
	}
	harness.AwaitStored(t, s, "snapshots", 0)
	harness.Must(t, os.WriteFile(filepath.Join(snapshots, "the room is free again"), make([]byte, 900<<10), 0o600))

	// A server that cannot save it on the way out leaves it for the next.
	harness.Must(t, unix.Kill(s.PID(), unix.SIGTERM))
	harness.Eventually(t, func() error {
		if unix.Kill(s.PID(), 0) == nil {
			return fmt.Errorf("the server still runs")
		}
		return nil
	})
	harness.Must(t, unix.Unmount(snapshots, unix.MNT_DETACH))
	s.Restart(t)
	harness.WantSleeper(t, sb, true)
	s.Call(t, "POST", "/sandboxes/"+sb.ID+"/pause", nil, nil)
	harness.WantSleeper(t, s.Connect(t, sb.ID), true)
}

func TestFailedRestoreKeepsTheSnapshot(t *testing.T) {
	s := harness.Start(t, harness.Options{Flags: []string{"--pool-size=0"}})
	sb := s.Create(t, nil)
	sb.Run(t, harness.StartSleeper)
	s.Call(t, "POST", "/sandboxes/"+sb.ID+"/pause", nil, nil)
	state := filepath.Join(harness.Stored(s, "snapshots")[0], "memory", "checkpoint.img")
	whole, err := os.ReadFile(state)
	harness.Must(t, err)

	for _, damaged := range [][]byte{whole[:len(whole)/2], make([]byte, len(whole))} {
		harness.Must(t, os.WriteFile(state, damaged, 0o600))
		harness.WantResponse(t, s, "POST", "/v2/sandboxes/"+sb.ID+"/connect", nil, http.StatusInternalServerError,
			"its snapshot is kept: the snapshot is damaged")
		harness.AwaitStored(t, s, "machines", 0)
	}
	harness.Must(t, os.WriteFile(state, whole, 0o600))
	harness.WantSleeper(t, s.Connect(t, sb.ID), true)

	// A tar that is cut between two files would look whole.
	s.Call(t, "POST", "/sandboxes/"+sb.ID+"/pause", harness.JSON{"memory": false}, nil)
	harness.AwaitStored(t, s, "snapshots", 1)
	harness.Must(t, os.Truncate(filepath.Join(harness.Stored(s, "snapshots")[0], "files.tar"), 0))
	harness.WantResponse(t, s, "POST", "/v2/sandboxes/"+sb.ID+"/connect", nil, http.StatusInternalServerError,
		"the snapshot is damaged")

	// A template's own snapshot is only a cache.
	caches, _ := filepath.Glob(filepath.Join(s.DataDir, "snapshots", "cache-*", "memory", "checkpoint.img"))
	harness.Must(t, os.Truncate(caches[0], 100))
	harness.WantOutput(t, s.Create(t, nil), "echo hi", "hi")
}

func TestSandboxesOutliveAnUpgrade(t *testing.T) {
	s := harness.Start(t, harness.Options{Flags: []string{"--pool-size=0"}})
	build, err := os.ReadFile(s.Options.Binary)
	harness.Must(t, err)
	next := append(slices.Clone(build), "another build"...)
	wantBuild := func(sb *harness.Sandbox, build []byte) {
		t.Helper()
		sb.Run(t, "true")
		for _, machine := range harness.Stored(s, "machines") {
			record, err := os.ReadFile(filepath.Join(machine, "machine.json"))
			harness.Must(t, err)
			if !strings.Contains(string(record), fmt.Sprintf("%x", sha256.Sum256(build))) {
				t.Errorf("a machine runs the wrong build: %s", record)
			}
		}
	}
	paused, suspended := s.Create(t, nil), s.Create(t, nil)
	paused.Run(t, harness.StartSleeper)
	suspended.Run(t, harness.StartSleeper)
	s.Call(t, "POST", "/sandboxes/"+paused.ID+"/pause", nil, nil)

	s.Options.Binary = filepath.Join(t.TempDir(), "cubby")
	harness.Must(t, os.WriteFile(s.Options.Binary, next, 0o755))
	s.Restart(t)
	harness.WantSleeper(t, suspended, true)
	wantBuild(suspended, build)
	suspended.Kill(t)
	harness.AwaitStored(t, s, "machines", 0)
	fresh := s.Create(t, nil)
	wantBuild(fresh, next)
	harness.WantSleeper(t, s.Connect(t, paused.ID), true)

	s.Call(t, "POST", "/sandboxes/"+paused.ID+"/pause", nil, nil)
	s.Call(t, "POST", "/v2/sandboxes/"+paused.ID+"/connect", harness.JSON{"memory": false, "memoryMB": 512}, nil)
	harness.WantSleeper(t, paused, false)
	wantBuild(paused, next)
	harness.WantOutput(t, paused, "awk '/MemTotal/ {print $2/1024}' /proc/meminfo", "512")

	s.Kill9(t)
	s.Restart(t)
	harness.AwaitStored(t, s, "binaries", 1)
	harness.AwaitStored(t, s, "snapshots", 0)
}

func TestFilesOnlyPauseKeepsEveryKindOfFile(t *testing.T) {
	s := harness.Start(t, harness.Options{Flags: []string{"--pool-size=0"}})
	sb := s.Create(t, harness.JSON{"memoryMB": 128})
	sb.Run(t, fixture.OddFiles)
	before := strings.TrimSpace(sb.Run(t, fixture.ListOddFiles))
	for _, pauseKeepsMemory := range []bool{false, true} {
		s.Call(t, "POST", "/sandboxes/"+sb.ID+"/pause", harness.JSON{"memory": pauseKeepsMemory}, nil)
		s.Call(t, "POST", "/v2/sandboxes/"+sb.ID+"/connect", harness.JSON{"memory": false}, nil)
		harness.WantOutput(t, sb, fixture.ListOddFiles, before)
	}

	sb.Run(t, "truncate -s 1T huge")
	harness.WantResponse(t, s, "POST", "/sandboxes/"+sb.ID+"/pause", harness.JSON{"memory": false},
		http.StatusInternalServerError, "/home/user/huge")
	harness.WantOutput(t, sb, "echo alive", "alive")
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
	sb.Run(t, harness.StartSleeper+"; sudo rm /usr/bin/jq")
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

	harness.WantResponse(t, s, "POST", "/api/sandboxes/"+sb.ID+"/rollback", harness.JSON{"snapshotID": "base"},
		http.StatusBadRequest, "not a snapshot")
	s.Call(t, "POST", "/api/sandboxes/"+sb.ID+"/rollback", harness.JSON{"snapshotID": snapshot.SnapshotID}, nil)
	harness.WantSleeper(t, sb, true)
	harness.WantOutput(t, sb, "echo $E2B_SANDBOX_ID", sb.ID)

	// Using a name again, and deleting it, leave nothing behind.
	s.Call(t, "POST", "/sandboxes/"+sb.ID+"/snapshots", harness.JSON{"name": "good"}, nil)
	harness.AwaitStored(t, s, "snapshots", 1)
	s.Call(t, "DELETE", "/templates/good", nil, nil)
	harness.AwaitStored(t, s, "snapshots", 0)
	harness.WantOutput(t, child, "cat file", "spoilt")
}
