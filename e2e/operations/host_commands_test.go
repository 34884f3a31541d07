package operations

import (
	"math"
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

	var rows []bench.Row
	u.JSON(&rows, "bench", "pool", "execute", "--rounds", "2")
	if len(rows) != 2 || rows[0].Cubby.Samples != 2 || math.Abs(rows[0].Ratio*rows[0].Baseline.Median-rows[0].Cubby.Median) > 1e-6 {
		t.Errorf("bench gave %+v", rows)
	}
	u.Exits(1, "no benchmark", "bench", "nothing")

	var reports []bench.PatternReport
	u.JSON(&reports, "bench", "patterns", "--agents", "2", "--pool", "1", "--duration", "1s", "--think", "10ms")
	for _, r := range reports {
		if len(reports) != 2 || r.ResponseMs.Samples < 2 || r.PeakMemoryMB <= 0 || r.RecoveryMs.Median <= 0 || r.CostPerHour <= 0 {
			t.Errorf("bench patterns gave %+v", reports)
		}
	}
	u.Exits(1, "no pattern", "bench", "patterns", "--pattern", "beside")
}
