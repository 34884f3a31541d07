package cli

import (
	"encoding/csv"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"cubby/internal/client"
	"cubby/internal/proto/rest"
)

func usageCommand() *cobra.Command {
	var query client.UsageQuery
	var asCSV bool
	cmd := &cobra.Command{
		Use: "usage", Short: "Report running time, storage and cost",
		Long: "Report running time, storage and cost, by default for this month. Dates and periods are in UTC. " +
			"A paused sandbox costs only its storage.",
		Example: "  cubby usage --by day\n  cubby usage --all --from 2026-01-01 --to 2026-02-01 --csv",
		RunE: withClient(func(c *invocation) error {
			if asCSV && c.wantJSON() {
				return c.usageError("give --csv or --json, not both")
			}
			report, err := c.api.Usage(c.ctx, query)
			switch {
			case err != nil:
				return err
			case asCSV:
				return csv.NewWriter(c.OutOrStdout()).WriteAll(usageRecords(report))
			}
			return c.show(report, usageRows(report)...)
		}),
	}
	cmd.Flags().Var((*timeFlag)(&query.From), "from", "a date, a time, or a duration ago (default: the start of this month)")
	cmd.Flags().Var((*timeFlag)(&query.To), "to", "the same, not included (default: now)")
	cmd.Flags().StringVar(&query.By, "by", "total", "a row for each hour, day or month, or one total")
	cmd.Flags().BoolVar(&query.All, "all", false, "every project")
	cmd.Flags().BoolVar(&asCSV, "csv", false, "print CSV")
	completeFlag(cmd, "by", oneOf("hour", "day", "month", "total"))
	return cmd
}

// usageRecords needs no guard against formulas: a project's name cannot start like one.
func usageRecords(report rest.UsageReport) [][]string {
	records := [][]string{
		{"project", "start", "starts", "running_seconds", "cpu_hours", "memory_gb_hours", "storage_gb_hours", "cost"},
	}
	for _, r := range report.Rows {
		record := row(r.Project, r.Start.Format(time.RFC3339), strconv.FormatInt(r.Starts, 10))
		for _, amount := range []float64{r.RunningSeconds, r.CPUHours, r.MemoryGBHours, r.StorageGBHours, r.Cost} {
			record = append(record, strconv.FormatFloat(amount, 'f', 6, 64))
		}
		records = append(records, record)
	}
	return records
}

func usageRows(report rest.UsageReport) [][]string {
	rows := [][]string{{"PROJECT", "FROM (UTC)", "STARTS", "RUNNING", "CPU HOURS", "MEMORY GB HOURS", "STORAGE GB HOURS", "COST"}}
	var cost float64
	for _, r := range report.Rows {
		cost += r.Cost
		seconds := int64(r.RunningSeconds + 0.5)
		running := fmt.Sprintf("%d:%02d:%02d", seconds/3600, seconds/60%60, seconds%60)
		rows = append(rows, row(r.Project, r.Start.Format("2006-01-02 15:04"), strconv.FormatInt(r.Starts, 10), running,
			fmt.Sprintf("%.2f", r.CPUHours), fmt.Sprintf("%.2f", r.MemoryGBHours),
			fmt.Sprintf("%.2f", r.StorageGBHours), fmt.Sprintf("%.4f", r.Cost)))
	}
	if len(report.Rows) > 1 {
		rows = append(rows, row("in all", "", "", "", "", "", "", fmt.Sprintf("%.4f", cost)))
	}
	return rows
}
