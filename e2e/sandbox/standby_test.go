package sandbox

import (
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"cubby/e2e/harness"
	"cubby/e2e/harness/fixture"
	"cubby/e2e/harness/users"
)

// withStandby keeps paused machines on standby until something other than time removes them.
var withStandby = []string{"--pool-size=0", "--pause-linger=1h"}

func TestResumeFromStandby(t *testing.T) {
	t.Parallel()
	resumesFromStandby(t, "gvisor")
}

func resumesFromStandby(t *testing.T, runtime string) {
	w := fixture.NewWorld(t, harness.Options{Flags: withStandby, Runtime: runtime})
	sb := w.Create(t, fixture.AllowOnly("open.test"))
	sb.Run(t, harness.StartSleeper+`; exec 3<>/dev/tcp/open.test/22; read <&3; exec 3<>/dev/tcp/open.test/7; echo >&3; `+
		`read <&3; cat <&3 >/dev/null 2>cut &`)
	first := harness.WantMachines(t, w.Cubby, 1)
	for range 3 {
		harness.Pause(t, w.Cubby, sb)
		if _, err := sb.TryExec(t.Context(), "", "true"); err == nil {
			t.Fatal("a paused sandbox ran a command")
		}
		w.Cubby.Connect(t, sb.ID)
		harness.WantSleeper(t, sb, true)
	}
	if now := harness.Stored(w.Cubby, "machines"); !slices.Equal(now, first) {
		t.Fatalf("it ran on %v, and now on %v", first, now)
	}
	harness.WantResponse(t, w.Cubby, "GET", "/metrics", nil, 200, `cubby_phase_duration_seconds_count{phase="standby"} 3`)
	harness.AwaitStored(t, w.Cubby, "snapshots", 0)
	// An orderly end would pass for the end of the data.
	harness.WantOutput(t, sb, "grep -c 'Connection reset' cut", "1")
	harness.WantOutput(t, sb,
		"curl -sm 30 -o /dev/null open.test; echo $?; curl -sm 30 -o /dev/null other.test || echo denied", "0\ndenied")
}

func TestNothingDependsOnAStandbyMachine(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, harness.Options{Flags: withStandby})
	sb := s.Create(t, nil)
	sb.Run(t, harness.StartSleeper)
	for name, disturb := range harness.InOrder(map[string]func(*testing.T, string){
		"it dies": func(t *testing.T, machine string) {
			var pids []int
			text, err := os.ReadFile(filepath.Join(machine, "pids.json"))
			harness.Must(t, err)
			harness.Must(t, json.Unmarshal(text, &pids))
			harness.Must(t, unix.Kill(pids[0], unix.SIGKILL))
		},
		"the server crashes": func(t *testing.T, _ string) { s.Kill9(t); s.Restart(t); harness.WantMachines(t, s, 0) },
		"the server stops":   func(t *testing.T, _ string) { s.Restart(t) },
	}) {
		t.Run(name, func(t *testing.T) {
			harness.Pause(t, s, sb)
			disturb(t, harness.WantMachines(t, s, 1)[0])
			harness.WantSleeper(t, s.Connect(t, sb.ID), true)
			harness.WantMachines(t, s, 1)
		})
	}

	t.Run("a resume without memory, and a kill, remove it", func(t *testing.T) {
		harness.Pause(t, s, sb)
		s.Call(t, "POST", "/sandboxes/"+sb.ID+"/connect", harness.JSON{"timeout": 3600, "memory": false}, nil)
		harness.WantSleeper(t, sb, false)
		harness.WantMachines(t, s, 1)
		harness.Pause(t, s, sb)
		sb.Kill(t)
		harness.WantMachines(t, s, 0)
	})

	t.Run("one with a volume does not linger", func(t *testing.T) {
		sb := s.Create(t, harness.JSON{"volumeMounts": users.Admin(t, s).NewMount()})
		defer sb.Kill(t)
		harness.Pause(t, s, sb)
		harness.WantMachines(t, s, 0)
	})

	t.Run("its time runs out", func(t *testing.T) {
		s.Options.Flags = []string{"--pool-size=0", "--pause-linger=100ms"}
		s.Restart(t)
		sb := s.Create(t, nil)
		sb.Run(t, harness.StartSleeper)
		harness.Pause(t, s, sb)
		harness.AwaitStored(t, s, "machines", 0)
		harness.WantSleeper(t, s.Connect(t, sb.ID), true)
	})
}

func TestStandbyMachineGivesWayToClients(t *testing.T) {
	s := harness.Start(t, harness.Options{Flags: append(withStandby, "--overcommit=4")})
	body := fixture.FillHost(t, s)
	s.Call(t, "POST", "/sandboxes/"+s.List(t)[0]+"/pause", nil, nil)
	s.Call(t, "POST", "/api/sandboxes", body, nil)
	harness.WantResponse(t, s, "POST", "/api/sandboxes", body, http.StatusServiceUnavailable, "sandbox_capacity_unavailable")
}
