//go:build linux

package main

import (
	"errors"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"cubby/internal/bench"
	"cubby/internal/client"
	"cubby/internal/proto/local"
)

func rootCommand() *cobra.Command {
	var options bench.Options
	cmd := &cobra.Command{
		Use:         "cubby-bench [NAME...]",
		Annotations: map[string]string{cobra.CommandDisplayNameAnnotation: "cubby bench"},
		Short:       "Measure Cubby on this host, against baselines in the same run",
		Long: `Measure Cubby on this host, against baselines in the same run.

It starts servers of its own, and needs root, runc and an otherwise quiet host.
The cluster's benchmark also needs postgres and weed (SeaweedFS) in PATH.
With --against, the baseline is another build of cubby, and the two take turns.
The benchmarks are ` + strings.Join(bench.Names(), ", ") + `.
The last stands for all from back-to-back on.`,
		Example: `  sudo cubby bench
  sudo cubby bench pool command --json
  sudo cubby bench runtimes --microvm kvm
  sudo cubby bench sustained --against ./cubby-old`,
		ValidArgs:         bench.Names(),
		Args:              cobra.ArbitraryArgs,
		SilenceErrors:     true,
		SilenceUsage:      true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
		RunE: func(cmd *cobra.Command, names []string) error {
			var err error
			if options.Target, err = targetOf(cmd); err != nil {
				return err
			}
			if cmd.Flag("against").Changed {
				if options.Against, err = binaryOf(cmd, "against"); err != nil {
					return err
				}
			}
			options.Only = names
			options.Progress = func(name string) { notice("measuring %s", name) }
			rows, err := bench.Run(cmd.Context(), options)
			switch {
			case len(rows) == 0:
				return err
			case wantJSON(cmd):
				return errors.Join(err, writeJSON(cmd.OutOrStdout(), rows))
			}
			return errors.Join(err, printRows(cmd.OutOrStdout(), rows))
		},
	}
	cmd.PersistentFlags().Bool("json", false, "print JSON")
	cmd.PersistentFlags().String("binary", "cubby", "the cubby binary to measure")
	cmd.PersistentFlags().String("data-dir", "",
		"the server's data directory (default $"+local.DataDirVariable+" or "+local.DefaultDataDir+")")
	cmd.Flags().String("against", "", "another cubby binary, to measure in turns with this one as its baseline")
	cmd.Flags().IntVar(&options.Rounds, "rounds", 50, "how many times a quick thing is timed")
	cmd.Flags().Float64Var(&options.Scale, "scale", 1, "shrink counts and sizes to this share, for a trial run")
	cmd.Flags().StringVar(&options.MicroVM, "microvm", "",
		"add microVMs to the benchmark runtimes: kvm, or emulated, which is slow")
	completeFlag(cmd, "microvm", bench.OnKVM, bench.Emulated)
	cmd.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w\nUsage: %s\nSee `%s --help`.", err, cmd.UseLine(), cmd.CommandPath())
	})
	cmd.AddCommand(patternsCommand())
	return cmd
}

func completeFlag(cmd *cobra.Command, flag string, values ...string) {
	// This fails only for a flag that does not exist.
	_ = cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp))
}

// binaryOf returns the absolute path of the program that a flag names.
func binaryOf(cmd *cobra.Command, flag string) (string, error) {
	binary, err := exec.LookPath(cmd.Flag(flag).Value.String())
	if err != nil {
		return "", fmt.Errorf("--%s must name a cubby binary: %w", flag, err)
	}
	return filepath.Abs(binary)
}

func targetOf(cmd *cobra.Command) (bench.Target, error) {
	binary, err := binaryOf(cmd, "binary")
	return bench.Target{Binary: binary, DataDir: client.DataDir(cmd.Flag("data-dir").Value.String())}, err
}

func printRows(out io.Writer, rows []bench.Row) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "WORK\tMEDIAN\tP95\tP99\tBASELINE\tITS MEDIAN\tRATIO\tTARGET\t")
	for _, row := range rows {
		spread, baseline, target := "\t", "\t\t", "\t"
		if row.Baseline != nil || row.Cubby.Samples > 1 {
			spread = fmt.Sprintf("%.1f\t%.1f", row.Cubby.P95, row.Cubby.P99)
		}
		if row.Baseline != nil {
			baseline = fmt.Sprintf("%s\t%.1f\t%.3g", row.Against, row.Baseline.Median, row.Ratio)
		}
		if row.Target != 0 {
			verdict := "MISSED"
			if row.Met {
				verdict = "met"
			}
			unit := "x"
			if row.Absolute {
				unit = " " + row.Unit
			}
			target = fmt.Sprintf("%g%s\t%s", row.Target, unit, verdict)
		}
		fmt.Fprintf(table, "%s\t%.1f %s\t%s\t%s\t%s\n", row.Work, row.Cubby.Median, row.Unit, spread, baseline, target)
	}
	return table.Flush()
}
