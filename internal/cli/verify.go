package cli

import (
	"cmp"

	"github.com/spf13/cobra"

	"cubby/internal/client"
	"cubby/internal/proto/rest"
)

func verifyCommand() *cobra.Command {
	return &cobra.Command{
		Use: "verify", Short: "Check all that the server has stored for damage",
		Long: `Check all that the server has stored for damage, in every project, and exit with 1 if there is any.
It reads every byte, beside the server's work, and takes an operator's key.

It cannot see a changed byte in a volume's files, in a task's output, in a value
of the database, or on the disk of a running sandbox: those have no checksums.`,
		Args: arguments(0, 0), ValidArgsFunction: cobra.NoFileCompletions, PreRunE: refuseProject,
		RunE: withClient(func(cmd *cobra.Command, api *client.Client, _ []string) error {
			verification, err := api.Verify(cmd.Context())
			if err != nil {
				return err
			}
			var rows [][]string
			if len(verification.Findings) > 0 {
				rows = append(rows, row("STATUS", "KIND", "PROJECT", "NAME", "DETAIL"))
			}
			counts := map[rest.FindingStatus]int{}
			for _, f := range verification.Findings {
				counts[f.Status]++
				if f.Node != "" {
					f.Detail = "on node " + f.Node + ": " + f.Detail
				}
				rows = append(rows, row(string(f.Status), string(f.Kind), cmp.Or(f.Project, "-"), f.Name, f.Detail))
			}
			if err := show(cmd, verification, rows...); err != nil {
				return err
			}
			notice(cmd, "looked at %d things; damaged: %d, without checksums: %d, not checked: %d",
				verification.Checked, counts[rest.FindingStatusDamaged], counts[rest.FindingStatusUnsummed],
				counts[rest.FindingStatusUnchecked])
			if counts[rest.FindingStatusDamaged] > 0 {
				return exitCode(1)
			}
			return nil
		}),
	}
}
