package cli

import (
	"cmp"
	"slices"

	"github.com/spf13/cobra"

	"cubby/internal/client"
)

func auditCommand() *cobra.Command {
	query := client.AuditQuery{Limit: 100}
	cmd := &cobra.Command{
		Use: "audit", Short: "Show who did what in a project, with denied egress, memory kills and escalations",
		Example: "  cubby audit --since 1h --actor key:agent\n  cubby audit --action egress --project acme",
		Args:    arguments(0, 0), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: withClient(func(cmd *cobra.Command, api *client.Client, _ []string) error {
			entries, err := api.Audit(cmd.Context(), query)
			if err != nil {
				return err
			}
			slices.Reverse(entries)
			rows := [][]string{{"TIME", "ACTOR", "ACTION", "TARGET", "OUTCOME", "DETAIL"}}
			for _, e := range entries {
				rows = append(rows, row(formatTime(e.At), e.Actor, e.Action, cmp.Or(e.Target, "-"), e.Outcome, e.Detail))
			}
			return show(cmd, entries, rows...)
		}),
	}
	cmd.Flags().StringVar(&query.Actor, "actor", "", "only what this one did, such as key:agent or sandbox:ID")
	cmd.Flags().StringVar(&query.Action, "action", "", "only this action or kind, such as sandbox.kill or egress")
	cmd.Flags().StringVar(&query.Target, "target", "", "only what was done to this id or name")
	cmd.Flags().Var((*timeFlag)(&query.Since), "since", "a date, a time, or a duration ago")
	cmd.Flags().Var((*count)(&query.Limit), "limit", "how many of the latest entries")
	return cmd
}
