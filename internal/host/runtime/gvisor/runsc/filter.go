package runsc

import (
	"log/slog"
	"maps"
	"slices"
	"sync"
	_ "unsafe" // For go:linkname.

	"gvisor.dev/gvisor/pkg/seccomp"
	"gvisor.dev/gvisor/pkg/seccomp/precompiledseccomp"
	"gvisor.dev/gvisor/pkg/sentry/platform"
	"gvisor.dev/gvisor/runsc/boot/filter"
	filterconfig "gvisor.dev/gvisor/runsc/boot/filter/config"
)

// gVisor's own build has its seccomp filter compiled in. Under "go build" each kernel would compile it, in 14 ms.
// So the server compiles it once, from the same rules. A kernel with other options does not find it, and compiles its own.

//go:linkname precompiledFilters gvisor.dev/gvisor/runsc/boot/filter.precompiledPrograms
var precompiledFilters map[string]precompiledseccomp.Program

//go:linkname filterRules gvisor.dev/gvisor/runsc/boot/filter/config.rules
func filterRules(filterconfig.Options, precompiledseccomp.Values) (allowed, denied seccomp.SyscallRules)

func filterOptions() filterconfig.Options {
	systrap, _ := platform.Lookup(platformName)
	return filterconfig.Options{Platform: systrap.PrecompiledSeccompInfo()[0]}
}

var compiledFilter = sync.OnceValue(func() *precompiledseccomp.Program {
	options := filterOptions()
	variables := slices.Sorted(maps.Keys(options.Vars()))
	program, err := precompiledseccomp.Precompile(options.ConfigKey(), variables,
		func(values precompiledseccomp.Values) *seccomp.Program {
			allowed, denied := filterRules(options, values)
			return &seccomp.Program{
				RuleSets: []seccomp.RuleSet{{Rules: denied.Copy()}, {Rules: allowed.Copy(), Action: seccomp.Allow}},
				Options:  filterconfig.SeccompOptions(options),
			}
		})
	if err != nil {
		slog.Warn("each sandbox will compile its own seccomp filter", "error", err)
		return nil
	}
	return &program
})

func installFilter(program precompiledseccomp.Program) {
	filter.ListPrecompiled() // The first call makes the map.
	precompiledFilters[program.Name] = program
}
