package cli

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"cubby/internal/bench"
	"cubby/internal/util/duration"
)

func benchPatternsCommand() *cobra.Command {
	options := bench.PatternOptions{Duration: time.Minute, Think: 2 * time.Second}
	patterns := []string{bench.InSandbox, bench.AsTool}
	prices := []string{"price-cpu-hour", "price-memory-gb-hour"}
	cmd := &cobra.Command{
		Use: "patterns", Short: "Compare an agent that runs inside a sandbox with one that uses sandboxes as a tool",
		Example: "  sudo cubby bench patterns --agents 10 --pool 5 --duration 5m",
		Args:    arguments(0, 0), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			options.DataDir = dataDir(cmd)
			for _, name := range prices {
				if cmd.Flag(name).Changed {
					options.Prices = append(options.Prices, "--"+name+"="+cmd.Flag(name).Value.String())
				}
			}
			var reports []bench.PatternReport
			rows := [][]string{{"PATTERN", "REQUESTS", "RESPONSE", "P95", "OF WHICH MODEL", "PEAK MEMORY", "RECOVERY", "COST AN HOUR"}}
			seconds := func(ms float64) string { return fmt.Sprintf("%.2f s", ms/1000) }
			for _, pattern := range patterns {
				options.Pattern = strings.ReplaceAll(strings.ToLower(pattern), "-", "_")
				notice(cmd, "measuring %s", options.Pattern)
				r, err := bench.RunPattern(cmd.Context(), options)
				if err != nil {
					return err
				}
				reports = append(reports, r)
				rows = append(rows, row(r.Pattern, fmt.Sprint(r.ResponseMs.Samples), seconds(r.ResponseMs.Median), seconds(r.ResponseMs.P95), seconds(r.ThinkingMs),
					fmt.Sprintf("%.0f MB", r.PeakMemoryMB), seconds(r.RecoveryMs.Median), fmt.Sprintf("%.3f", r.CostPerHour)))
			}
			return show(cmd, reports, rows...)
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
	completeFlag(cmd, "pattern", cobra.FixedCompletions(patterns, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}
