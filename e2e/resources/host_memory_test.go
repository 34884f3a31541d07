package resources

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"

	"cubby/e2e/harness"
	"cubby/internal/proto/rest"
)

// holder takes memory once the file go exists, and then answers each "ask" with how much of it is intact.
const holder = `
import os, sys, time
while not os.path.exists("go"): time.sleep(.02)
held = [bytes([1 + i % 255]) * (1 << 20) for i in range(int(sys.argv[1]))]
while True:
    open("ask").read()
    with open("answer", "w") as answer: print(sum(piece.count(1 + i % 255) for i, piece in enumerate(held)) >> 20, file=answer)
`

func startHolder(t *testing.T, sb *harness.Sandbox, megabytes int) {
	t.Helper()
	sb.Run(t, fmt.Sprintf("mkfifo ask answer; setsid python -c '%s' %d &>/dev/null & echo $! >holder", holder, megabytes))
}

// wantHeld asks again if the sandbox is saved in the middle, which cuts the request.
func wantHeld(t *testing.T, sb *harness.Sandbox, megabytes int) {
	t.Helper()
	harness.Eventually(t, func() error {
		ctx, cancel := context.WithTimeout(t.Context(), harness.Timeout)
		defer cancel()
		result, err := sb.TryExec(ctx, "", `kill -0 $(cat holder) && flock holder sh -c 'echo >ask; cat answer'`)
		if err != nil && strings.Contains(err.Error(), "not found") || err == nil && result.Stdout != fmt.Sprintln(megabytes) {
			t.Fatalf("sandbox %s has lost its %d MB: %s, %v", sb.ID, megabytes, result, err)
		}
		return err
	})
}

func metricOf(t *testing.T, s *harness.Server, series string) int {
	t.Helper()
	reply, err := s.Try(http.MethodGet, "/metrics", nil)
	harness.Must(t, err)
	_, after, _ := strings.Cut(string(reply.Body), "\n"+series+" ")
	var value float64
	_, err = fmt.Sscan(after, &value)
	harness.Must(t, err)
	return int(value)
}

func freeMemoryMB(t *testing.T, s *harness.Server) int {
	t.Helper()
	return metricOf(t, s, `cubby_capacity_bytes{kind="free",resource="memory"}`) >> 20
}

func hostMemoryActions(t *testing.T, s *harness.Server, action string) int {
	t.Helper()
	return metricOf(t, s, fmt.Sprintf("cubby_host_memory_actions_total{action=%q}", action))
}

func TestAHostShortOfMemorySavesSandboxes(t *testing.T) {
	host := harness.LimitMemory(t, 3072)
	s := harness.Start(t, harness.Options{Prefix: host.Prefix})
	var all []*harness.Sandbox
	for range 6 {
		sb := s.Create(t, nil)
		startHolder(t, sb, 800)
		all = append(all, sb)
	}
	var starting sync.WaitGroup
	for _, sb := range all {
		// A request that is cut has still made the file.
		starting.Go(func() { _, _ = sb.TryExec(t.Context(), "", "touch go") })
	}
	starting.Wait()
	for _, sb := range all {
		wantHeld(t, sb, 800)
	}
	if saved, killed := hostMemoryActions(t, s, "save"), hostMemoryActions(t, s, "kill"); saved < 3 || killed > 0 {
		t.Fatalf("%d sandboxes were saved and %d commands killed", saved, killed)
	}

	// A create takes the room of one that is not in use, and to their owners all still run.
	s.Create(t, nil).Kill(t)
	var info rest.SandboxDetail
	s.Call(t, "GET", "/sandboxes/"+all[0].ID, nil, &info)
	if info.State != rest.SandboxStateRunning {
		t.Fatalf("a saved sandbox is %s", info.State)
	}

	// With room, the least active one comes back by itself.
	for _, sb := range all[1:] {
		sb.Kill(t)
	}
	harness.Eventually(t, func() error {
		reply, err := s.Try("GET", "/sandboxes/"+all[0].ID+"/logs", nil)
		log := string(reply.Body)
		if saved := strings.LastIndex(log, "the host is short of memory"); saved < 0 ||
			!strings.Contains(log[saved:], "Resumed with its memory") {
			return fmt.Errorf("its log is %s, %v", log, err)
		}
		return nil
	})
	wantHeld(t, all[0], 800)
}

func TestKillingForTheHostIsTheLastResort(t *testing.T) {
	host := harness.LimitMemory(t, 1280)
	s := harness.Start(t, harness.Options{Prefix: host.Prefix})
	bystander := s.Create(t, nil)
	startHolder(t, bystander, 100)
	bystander.Run(t, "touch go")
	wantHeld(t, bystander, 100)

	// A container cannot be saved with its memory, and the other would not fit again if it were.
	for _, runtime := range []string{"container", "gvisor"} {
		greedy := s.Create(t, harness.JSON{"runtime": runtime, "memoryMB": 1280})
		greedy.Run(t, "echo kept >file")
		for pid, command := range harness.FootprintOf(s.DataDir).Processes {
			score, err := os.ReadFile(fmt.Sprintf("/proc/%d/oom_score_adj", pid))
			if err == nil && strings.HasSuffix(command, " guest-agent") && string(score) != "1000\n" {
				t.Errorf("the kernel would not kill %q before the server: its score is %s", command, score)
			}
		}
		result, err := greedy.TryExec(t.Context(), "",
			`python -c 'held = [b"x" * (1 << 20) for _ in range(1240)]; import time; time.sleep(60)'`)
		if err != nil || !strings.Contains(result.Reason, "the host has none left") {
			t.Fatalf("under %s: %s, %v", runtime, result, err)
		}
		harness.AwaitReply(t, s, "GET", "/sandboxes/"+greedy.ID+"/logs", http.StatusOK, "The host is out of memory")
		harness.WantOutput(t, greedy, "cat file", "kept")
		greedy.Kill(t)
		wantHeld(t, bystander, 100)
	}
	if killed := hostMemoryActions(t, s, "kill"); killed != 2 {
		t.Fatalf("%d kills are counted, want 2", killed)
	}
	harness.AwaitReply(t, s, "GET", "/metrics", http.StatusOK, "cubby_memory_kills_total 0")
}

func TestASandboxThatFillsTheHostCanBeResumed(t *testing.T) {
	t.Parallel()
	host := harness.LimitMemory(t, 1024)
	s := harness.Start(t, harness.Options{Prefix: host.Prefix, Flags: []string{"--pool-size=0"}})
	sb := s.Create(t, nil)
	// That leaves half way between the two watermarks.
	megabytes := freeMemoryMB(t, s) - 200
	startHolder(t, sb, megabytes)
	sb.Run(t, "touch go")
	wantHeld(t, sb, megabytes)
	harness.Pause(t, s, sb)
	wantHeld(t, s.Connect(t, sb.ID), megabytes)
	harness.Pause(t, s, sb)
	s.Call(t, "POST", "/v2/sandboxes/"+sb.ID+"/connect", harness.JSON{"memory": false}, nil)
	harness.WantOutput(t, sb, "ls go", "go")
}

func TestACreateDoesNotTakeTheRoomOfASandboxAtWork(t *testing.T) {
	host := harness.LimitMemory(t, 1024)
	s := harness.Start(t, harness.Options{Prefix: host.Prefix, Flags: []string{"--pool-size=0"}})
	sb := s.Create(t, nil)
	// That leaves a little more than the low watermark, and less than another's share.
	megabytes := freeMemoryMB(t, s) - 256 - 30
	startHolder(t, sb, megabytes)
	sb.Run(t, "touch go; setsid sh -c 'while :; do :; done' &>/dev/null & echo $! >worker; sleep 1")
	wantHeld(t, sb, megabytes)
	harness.WantResponse(t, s, "POST", "/api/sandboxes", harness.JSON{"templateID": "base"}, http.StatusServiceUnavailable,
		"MB of memory")

	sb.Run(t, "kill $(cat worker)")
	harness.Eventually(t, func() error {
		if reply, err := s.Try("POST", "/api/sandboxes", harness.JSON{"templateID": "base"}); err != nil ||
			reply.Status != http.StatusCreated {
			return fmt.Errorf("%s, %v", reply, err)
		}
		return nil
	})
	wantHeld(t, sb, megabytes)
}

func TestASaveThatTheHostHasNoRoomForIsRefused(t *testing.T) {
	t.Parallel()
	const files = 30_000
	host := harness.LimitMemory(t, 2048)
	s := harness.Start(t, harness.Options{Prefix: host.Prefix, Flags: []string{"--pool-size=0"}})
	sb := s.Create(t, nil)
	sb.Run(t, makeFiles("many", files))
	sb.Run(t, harness.StartSleeper)
	host.Set(t, 2048+200-freeMemoryMB(t, s))
	for _, save := range []string{"pause", "snapshots", "fork"} {
		harness.WantResponse(t, s, "POST", "/sandboxes/"+sb.ID+"/"+save, harness.JSON{}, http.StatusServiceUnavailable,
			"no room to save")
	}
	harness.WantSleeper(t, sb, true)

	host.Set(t, 2048)
	harness.Pause(t, s, sb)
	harness.WantSleeper(t, s.Connect(t, sb.ID), true)
	wantFileCount(t, sb, files)
}

func TestStartsAreAbortedWhenTheirRoomIsTaken(t *testing.T) {
	const limitMB = 4096
	host := harness.LimitMemory(t, limitMB)
	// Another program's memory keeps the watermarks, which follow the limit, as on a large host.
	host.Take(t, 1700<<20)
	s := harness.Start(t, harness.Options{Prefix: host.Prefix, Flags: []string{"--pool-size=0"}})
	var all []*harness.Sandbox
	for range 20 {
		sb := s.Create(t, nil)
		sb.Run(t, harness.StartSleeper)
		all = append(all, sb)
	}
	const promised = `cubby_capacity_bytes{kind="promised",resource="memory"}`
	promisedToAll := metricOf(t, s, promised)
	s.Stop(t)

	// All are admitted at once, and most still wait for their turn when the room goes.
	s.Restart(t)
	host.Set(t, limitMB+180-freeMemoryMB(t, s))
	harness.Eventually(t, func() error {
		if left := metricOf(t, s, promised); left > promisedToAll/2 {
			return fmt.Errorf("machines with shares of %d MB are left on a host with %d MB free", left>>20, freeMemoryMB(t, s))
		}
		return nil
	})
	host.Set(t, limitMB)
	for _, sb := range all {
		harness.WantSleeper(t, sb, true)
	}
	if hostMemoryActions(t, s, "abort_start") == 0 {
		t.Fatal("no start was aborted")
	}
}
