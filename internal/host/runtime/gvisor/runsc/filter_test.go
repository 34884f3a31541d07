package runsc

import (
	"slices"
	"testing"

	"gvisor.dev/gvisor/pkg/seccomp"
	"gvisor.dev/gvisor/pkg/sentry/seccheck"
	"gvisor.dev/gvisor/runsc/boot/filter"
	filterconfig "gvisor.dev/gvisor/runsc/boot/filter/config"
)

func TestTheCompiledFilterIsTheOneThatGVisorWouldCompile(t *testing.T) {
	options := filterOptions()
	options.ControllerFD = 12
	installFilter(*compiledFilter())
	found, ok := filter.GetPrecompiled(options.ConfigKey())
	if !ok {
		t.Fatal("gVisor does not find the filter")
	}
	got, err := found.RenderInstructions(options.Vars())
	if err != nil {
		t.Fatal(err)
	}
	allowed, denied := filterconfig.Rules(options)
	want, _, err := (&seccomp.Program{
		RuleSets: []seccomp.RuleSet{{Rules: denied}, {Rules: allowed, Action: seccomp.Allow}},
		Options:  filterconfig.SeccompOptions(options),
	}).Build()
	if err != nil {
		t.Fatal(err)
	}
	if !slices.Equal(got, want) {
		t.Errorf("the filters differ: %d and %d instructions", len(got), len(want))
	}
}

func TestTheTableOfTracePointsCanBeSkipped(t *testing.T) {
	tracePoints.Do(func() {})
	seccheck.Initialize()
	if len(seccheck.Points) > 0 {
		t.Errorf("gVisor has built %d trace points", len(seccheck.Points))
	}
}
