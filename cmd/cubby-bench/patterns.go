//go:build linux

package main

import (
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"cubby/internal/bench"
	"cubby/internal/util/duration"
)

func patternsCommand() *cobra.Command {
	options := bench.PatternOptions{Duration: time.Minute, Think: 2 * time.Second}
	patterns := []string{bench.InSandbox, bench.AsTool}
	prices := []string{"price-cpu-hour", "price-memory-gb-hour"}
	cmd := &cobra.Command{
		Use: "patterns", Short: "Compare an agent that runs inside a sandbox with one that uses sandboxes as a tool",
		Example: "  sudo cubby bench patterns --agents 10 --pool 5 --duration 5m",
		Args:    cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var err error
			if options.Target, err = targetOf(cmd); err != nil {
				return err
			}
			for _, name := range prices {
				if cmd.Flag(name).Changed {
					options.Prices = append(options.Prices, "--"+name+"="+cmd.Flag(name).Value.String())
				}
			}
			var reports []bench.PatternReport
			for _, pattern := range patterns {
				options.Pattern = strings.ReplaceAll(strings.ToLower(pattern), "-", "_")
				notice("measuring %s", options.Pattern)
				r, err := bench.RunPattern(cmd.Context(), options)
				if err != nil {
					return err
				}
				reports = append(reports, r)
			}
			if wantJSON(cmd) {
				return writeJSON(cmd.OutOrStdout(), reports)
			}
			return printReports(cmd.OutOrStdout(), reports)
		},
	}
	flags := cmd.Flags()
	flags.StringSliceVar(&patterns, "pattern", patterns, "which to measure")
	flags.IntVar(&options.Agents, "agents", 10, "how many agents work at once")
	flags.IntVar(&options.Pool, "pool", 5, "how many sandboxes are kept ready")
	flags.Var(duration.Flag(&options.Duration), "duration", "how long they work")
	flags.Var(duration.Flag(&options.Think), "think", "how long the model takes for each of a request's five turns")
	for _, name := range prices {
		flags.Float64(name, 0, "as for cubby serve, with the same default")
	}
	completeFlag(cmd, "pattern", patterns...)
	return cmd
}

func printReports(out io.Writer, reports []bench.PatternReport) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "PATTERN\tREQUESTS\tRESPONSE\tP95\tOF WHICH MODEL\tPEAK MEMORY\tRECOVERY\tCOST AN HOUR")
	for _, r := range reports {
		fmt.Fprintf(table, "%s\t%d\t%.2f s\t%.2f s\t%.2f s\t%.0f MB\t%.2f s\t%.3f\n",
			r.Pattern, r.ResponseMs.Samples, r.ResponseMs.Median/1000, r.ResponseMs.P95/1000, r.ThinkingMs/1000,
			r.PeakMemoryMB, r.RecoveryMs.Median/1000, r.CostPerHour)
	}
	return table.Flush()
}
