package cli

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"cubby/internal/client"
)

func poolCommand() *cobra.Command {
	return group("pool", "Inspect the pools of ready sandboxes", &cobra.Command{
		Use: "list", Aliases: []string{"ls"}, Short: "List the pools",
		Long: "List the pools. A hit is a create that found a sandbox ready; a miss had to start one.",
		Args: arguments(0, 0), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: withClient(func(cmd *cobra.Command, api *client.Client, _ []string) error {
			pools, err := api.Pools(cmd.Context())
			if err != nil {
				return err
			}
			rows := [][]string{{"TEMPLATE", "RUNTIME", "CPUS", "MEMORY", "DISK", "READY", "HITS", "MISSES", "ERROR"}}
			for _, p := range pools {
				rows = append(rows, row(cmp.Or(p.Alias, p.TemplateID), p.Runtime, fmt.Sprint(p.CPUCount), formatMB(p.MemoryMB),
					formatMB(p.DiskSizeMB), fmt.Sprintf("%d/%d", p.Ready, p.Target), fmt.Sprint(p.Hits),
					fmt.Sprint(p.Misses), p.Error))
			}
			return show(cmd, pools, rows...)
		}),
	})
}
