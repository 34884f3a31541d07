// Package bench measures Cubby through its public API, against baselines that
// are interleaved with it in the same run. Only the ratios carry over to another host.
package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// benchmark is a group of rows that share a set-up.
type benchmark struct {
	name string
	run  func(*rig)
	// thisBuildOnly marks one that needs more than the flags and the API of every release.
	thisBuildOnly bool
}

// Sustained names all of sustainedBenchmarks.
const Sustained = "sustained"

// sustainedBenchmarks measure what sandboxes cost a server that is in steady use.
var sustainedBenchmarks = []benchmark{
	{name: "back-to-back", run: measureBackToBack},
	{name: "at-once", run: measureAtOnce},
	{name: "repeated-bursts", run: measureRepeatedBursts},
	{name: "first-command", run: measureFirstCommand},
	{name: "spawn", run: measureSpawn},
	{name: "first-cell", run: measureFirstCell},
	{name: "idle-memory", run: measureIdleMemory},
	{name: "sleeping", run: measureSleeping, thisBuildOnly: true},
}

var benchmarks = append([]benchmark{
	{name: "pool", run: measurePool},
	{name: "command", run: measureCommand},
	{name: "execute", run: measureExecute},
	{name: "restore", run: measureRestore},
	{name: "burst", run: measureBurst},
	{name: "transfer", run: measureTransfer},
	{name: "egress", run: measureEgress},
	{name: "idle", run: measureIdle},
	{name: "records", run: measureRecords, thisBuildOnly: true},
	{name: "rebuild", run: measureRebuild},
	{name: "interpreter", run: measureInterpreter},
	{name: "shared-memory", run: measureSharedMemory},
	{name: "cluster", run: measureCluster},
	{name: "container-pool", run: measureContainerPool},
	{name: "container-start", run: measureContainerStart},
	{name: "container-job", run: measureContainerJob},
	{name: "workloads", run: measureWorkloads},
	{name: "runtimes", run: measureRuntimes},
}, sustainedBenchmarks...)

// Names lists the benchmarks in the order that they run, and then Sustained.
func Names() (names []string) {
	for _, each := range benchmarks {
		names = append(names, each.name)
	}
	return append(names, Sustained)
}

// choose returns the benchmarks with these names, or all of them if there are no names.
func choose(names []string) (chosen []benchmark, err error) {
	for _, name := range names {
		if !slices.Contains(Names(), name) {
			return nil, fmt.Errorf("there is no benchmark %q; there are %s", name, strings.Join(Names(), ", "))
		}
	}
	for _, each := range benchmarks {
		isSustained := slices.ContainsFunc(sustainedBenchmarks, func(other benchmark) bool { return other.name == each.name })
		if len(names) == 0 || slices.Contains(names, each.name) || isSustained && slices.Contains(names, Sustained) {
			chosen = append(chosen, each)
		}
	}
	return chosen, nil
}

// Target is the installation of Cubby that is measured.
type Target struct {
	// Binary is the absolute path of cubby. It runs the servers, and is runsc and the agent in the baselines.
	Binary string
	// DataDir provides built images, and the disk to work on. Its server and sandboxes are left alone.
	DataDir string
}

// Options says what to measure.
type Options struct {
	Target
	// Against, unless it is empty, is the absolute path of another build of cubby, which becomes the baseline.
	Against string
	// Only names benchmarks; none means all.
	Only []string
	// Rounds is how many times a quick thing is timed.
	Rounds int
	// Scale shrinks the counts and sizes, from 1 down, for a trial run.
	Scale float64
	// MicroVM, unless empty, adds microVMs to the comparison of runtimes: OnKVM or Emulated.
	MicroVM string
	// Progress is called as each benchmark starts.
	Progress func(name string)
}

// Run returns the rows of every benchmark that finished, and the errors of the others.
func Run(ctx context.Context, options Options) (rows []Row, err error) {
	chosen, err := choose(options.Only)
	if err != nil {
		return nil, err
	}
	if options.Rounds < 1 || !(options.Scale > 0 && options.Scale <= 1) {
		return nil, errors.New("--rounds must be 1 or more, and --scale above 0 and at most 1")
	}
	if !slices.Contains([]string{"", OnKVM, Emulated}, options.MicroVM) {
		return nil, fmt.Errorf("--microvm must be %s or %s", OnKVM, Emulated)
	}
	for _, each := range chosen {
		if ctx.Err() != nil {
			break
		}
		options.Progress(each.name)
		measured, failure := each.measure(ctx, options)
		for i := range measured {
			measured[i].Benchmark = each.name
		}
		rows = append(rows, measured...)
		if failure != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", each.name, failure))
		}
	}
	return rows, err
}

func (b benchmark) measure(ctx context.Context, options Options) ([]Row, error) {
	if b.thisBuildOnly {
		options.Against = ""
	}
	if options.Against == "" {
		return withRig(ctx, options, b.run)
	}
	return compareBuilds(ctx, options, b.run)
}
