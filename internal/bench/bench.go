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

// benchmarks are groups of rows that share a set-up.
var benchmarks = []struct {
	name string
	run  func(*rig)
}{
	{"pool", measurePool},
	{"command", measureCommand},
	{"execute", measureExecute},
	{"restore", measureRestore},
	{"burst", measureBurst},
	{"transfer", measureTransfer},
	{"egress", measureEgress},
	{"idle", measureIdle},
	{"records", measureRecords},
	{"rebuild", measureRebuild},
	{"interpreter", measureInterpreter},
	{"cluster", measureCluster},
	{"container-pool", measureContainerPool},
	{"container-start", measureContainerStart},
	{"container-job", measureContainerJob},
	{"workloads", measureWorkloads},
	{"runtimes", measureRuntimes},
}

// Names lists the benchmarks in the order that they run.
func Names() (names []string) {
	for _, each := range benchmarks {
		names = append(names, each.name)
	}
	return names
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
	for _, name := range options.Only {
		if !slices.Contains(Names(), name) {
			return nil, fmt.Errorf("there is no benchmark %q; there are %s", name, strings.Join(Names(), ", "))
		}
	}
	if options.Rounds < 1 || !(options.Scale > 0 && options.Scale <= 1) {
		return nil, errors.New("--rounds must be 1 or more, and --scale above 0 and at most 1")
	}
	if !slices.Contains([]string{"", OnKVM, Emulated}, options.MicroVM) {
		return nil, fmt.Errorf("--microvm must be %s or %s", OnKVM, Emulated)
	}
	for _, each := range benchmarks {
		if ctx.Err() != nil || len(options.Only) > 0 && !slices.Contains(options.Only, each.name) {
			continue
		}
		options.Progress(each.name)
		measured, failure := withRig(ctx, options, each.run)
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
