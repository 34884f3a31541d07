package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"cubby/internal/client"
)

func nodeCommand() *cobra.Command {
	return group("node", "Inspect the nodes of a cluster", &cobra.Command{
		Use: "list", Aliases: []string{"ls"}, Short: "List the nodes",
		Long: "List the nodes. To drain one, stop its server.",
		Args: arguments(0, 0), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: withClient(func(cmd *cobra.Command, api *client.Client, _ []string) error {
			nodes, err := api.Nodes(cmd.Context())
			if err != nil {
				return err
			}
			rows := [][]string{{"NAME", "STATE", "SANDBOXES", "PROMISED", "MEMORY", "ARCH", "RUNTIMES", "VERSION", "ADDRESS"}}
			for _, n := range nodes {
				rows = append(rows, row(n.Name, string(n.State), fmt.Sprint(n.Sandboxes),
					formatMB(n.PromisedMB), formatMB(n.MemoryMB), n.Arch, strings.Join(n.Runtimes, ","), n.Version, n.Address))
			}
			return show(cmd, nodes, rows...)
		}),
	})
}
