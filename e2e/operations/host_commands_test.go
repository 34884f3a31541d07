package operations

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"testing"

	"cubby/e2e/harness"
	"cubby/e2e/harness/users"
	"cubby/internal/bench"
	"cubby/internal/cli/doctor"
)

// The figures of a busy test host mean nothing, so only their presence is checked.
func TestDoctorAndBench(t *testing.T) {
	u := users.NewCLI(t, harness.Start(t, harness.Options{Flags: []string{"--pool-size", "0"}}))
	u.Mentions("cgroup", "doctor")
	var findings []doctor.Finding
	u.JSON(&findings, "doctor")
	statuses := map[string]doctor.Status{}
	for _, finding := range findings {
		statuses[finding.Check] = finding.Status
	}
	// This server has fetched no kernel, so even a host with KVM has not proven it.
	if statuses["gvisor"] != doctor.Passed || statuses["container"] != doctor.Passed || statuses["microvm"] != doctor.Warned {
		t.Errorf("doctor gave %+v", findings)
	}

	// A copy of cubby has no cubby-bench beside it, whatever has been built in the tree.
	u.Binary = filepath.Join(t.TempDir(), "cubby")
	u.Here(fmt.Sprintf("cp %q %q", harness.Binary(t), u.Binary))
	onPath := t.TempDir()
	u.Env = []string{"PATH=" + onPath}
	u.Exits(1, "make install", "bench")
	harness.Build(t, "./cmd/cubby-bench", onPath)
	u.Env = []string{"PATH=" + onPath + ":" + os.Getenv("PATH")}
	u.Mentions("cubby bench [NAME...]", "bench", "--help")
	u.Mentions("container-pool", "__complete", "bench", "container-")

	var rows []bench.Row
	u.JSON(&rows, "bench", "pool", "execute", "--rounds", "2")
	if len(rows) != 2 || rows[0].Cubby.Samples != 2 ||
		math.Abs(rows[0].Ratio*rows[0].Baseline.Median-rows[0].Cubby.Median) > 1e-6 {
		t.Errorf("bench gave %+v", rows)
	}
	var compared []bench.Row
	u.JSON(&compared, "bench", "back-to-back", "--against", u.Binary, "--rounds", "1", "--scale", "0.02")
	if len(compared) != 2 || compared[0].Ratio <= 0 || compared[1].Baseline == nil || compared[1].Baseline.Samples != 2 {
		t.Errorf("bench --against gave %+v", compared)
	}
	u.Exits(1, "--against must name", "bench", "--against", filepath.Join(onPath, "nothing"))
	u.Exits(1, "no benchmark", "bench", "nothing")

	var reports []bench.PatternReport
	u.JSON(&reports, "bench", "patterns", "--agents", "2", "--pool", "1", "--duration", "1s", "--think", "10ms")
	for _, r := range reports {
		if len(reports) != 2 || r.ResponseMs.Samples < 2 || r.PeakMemoryMB <= 0 || r.RecoveryMs.Median <= 0 ||
			r.CostPerHour <= 0 {
			t.Errorf("bench patterns gave %+v", reports)
		}
	}
	u.Exits(1, "no pattern", "bench", "patterns", "--pattern", "beside")
}
