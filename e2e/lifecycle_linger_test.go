package e2e

import (
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"cubby/e2e/harness"
)

// lingering has machines stay until something other than time removes them.
var lingering = []string{"--pool-size=0", "--pause-linger=1h"}

func pause(t *testing.T, s *harness.Server, sb *harness.Sandbox) {
	t.Helper()
	s.Call(t, "POST", "/sandboxes/"+sb.ID+"/pause", nil, nil)
}

func wantMachines(t *testing.T, s *harness.Server, count int) []string {
	t.Helper()
	found := stored(s, "machines")
	if len(found) != count {
		t.Fatalf("the machines are %v, want %d", found, count)
	}
	return found
}

func TestLingeringMachineGoesOn(t *testing.T) {
	t.Parallel()
	goesOnAfterLingering(t, "gvisor")
}

func goesOnAfterLingering(t *testing.T, runtime string) {
	w := newWorld(t, harness.Options{Flags: lingering, Runtime: runtime})
	sb := w.create(t, allowOnly("open.test"))
	sb.Run(t, startSleeper+`; exec 3<>/dev/tcp/open.test/22; read <&3; exec 3<>/dev/tcp/open.test/7; echo >&3; read <&3; cat <&3 >/dev/null 2>cut &`)
	first := wantMachines(t, w.server, 1)
	for range 3 {
		pause(t, w.server, sb)
		if _, err := sb.TryExec(t.Context(), "", "true"); err == nil {
			t.Fatal("a paused sandbox ran a command")
		}
		w.server.Connect(t, sb.ID)
		wantSleeper(t, sb, true)
	}
	if now := stored(w.server, "machines"); !slices.Equal(now, first) {
		t.Fatalf("it ran on %v, and now on %v", first, now)
	}
	awaitStored(t, w.server, "snapshots", 0)
	// An orderly end would pass for the end of the data.
	wantOutput(t, sb, "grep -c 'Connection reset' cut", "1")
	wantOutput(t, sb, "curl -sm 30 -o /dev/null open.test; echo $?; curl -sm 30 -o /dev/null other.test || echo denied", "0\ndenied")
}

func TestNothingDependsOnALingeringMachine(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, harness.Options{Flags: lingering})
	sb := s.Create(t, nil)
	sb.Run(t, startSleeper)
	for name, befall := range harness.InOrder(map[string]func(*testing.T, string){
		"it dies": func(t *testing.T, machine string) {
			var pids []int
			text, err := os.ReadFile(filepath.Join(machine, "pids.json"))
			check(t, err)
			check(t, json.Unmarshal(text, &pids))
			check(t, unix.Kill(pids[0], unix.SIGKILL))
		},
		"the server crashes": func(t *testing.T, _ string) { s.Kill9(t); s.Restart(t); wantMachines(t, s, 0) },
		"the server stops":   func(t *testing.T, _ string) { s.Restart(t) },
	}) {
		t.Run(name, func(t *testing.T) {
			pause(t, s, sb)
			befall(t, wantMachines(t, s, 1)[0])
			wantSleeper(t, s.Connect(t, sb.ID), true)
			wantMachines(t, s, 1)
		})
	}

	t.Run("a resume without memory, and a kill, remove it", func(t *testing.T) {
		pause(t, s, sb)
		s.Call(t, "POST", "/sandboxes/"+sb.ID+"/connect", harness.JSON{"timeout": 3600, "memory": false}, nil)
		wantSleeper(t, sb, false)
		wantMachines(t, s, 1)
		pause(t, s, sb)
		sb.Kill(t)
		wantMachines(t, s, 0)
	})

	t.Run("one with a volume does not linger", func(t *testing.T) {
		sb := s.Create(t, harness.JSON{"volumeMounts": theAdmin(t, s).newMount()})
		defer sb.Kill(t)
		pause(t, s, sb)
		wantMachines(t, s, 0)
	})

	t.Run("its time runs out", func(t *testing.T) {
		s.Options.Flags = []string{"--pool-size=0", "--pause-linger=100ms"}
		s.Restart(t)
		sb := s.Create(t, nil)
		sb.Run(t, startSleeper)
		pause(t, s, sb)
		awaitStored(t, s, "machines", 0)
		wantSleeper(t, s.Connect(t, sb.ID), true)
	})
}

func TestLingeringMachineGivesWayToClients(t *testing.T) {
	s := harness.Start(t, harness.Options{Flags: append(lingering, "--overcommit=4")})
	body := fillTheHost(t, s)
	s.Call(t, "POST", "/sandboxes/"+s.List(t)[0]+"/pause", nil, nil)
	s.Call(t, "POST", "/api/sandboxes", body, nil)
	wantRefusal(t, s, "POST", "/api/sandboxes", body, http.StatusServiceUnavailable, "sandbox_capacity_unavailable")
}
