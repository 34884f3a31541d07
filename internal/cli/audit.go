package cli

import (
	"cmp"
	"context"
	"slices"

	"github.com/spf13/cobra"

	"cubby/internal/client"
	"cubby/internal/proto/rest"
)

func auditCommand() *cobra.Command {
	query := client.AuditQuery{Limit: 100}
	list := func(api *client.Client, ctx context.Context) ([]rest.AuditEntry, error) {
		entries, err := api.Audit(ctx, query)
		slices.Reverse(entries)
		return entries, err
	}
	header := row("TIME", "ACTOR", "ACTION", "TARGET", "OUTCOME", "DETAIL")
	cmd := &cobra.Command{
		Use: "audit", Short: "Show who did what in a project, with denied egress, memory kills and escalations",
		Example: "  cubby audit --since 1h --actor key:agent\n  cubby audit --action egress --project acme",
		RunE: listing(list, header, func(e rest.AuditEntry) []string {
			return row(formatTime(e.At), e.Actor, e.Action, cmp.Or(e.Target, "-"), e.Outcome, e.Detail)
		}),
	}
	cmd.Flags().StringVar(&query.Actor, "actor", "", "only what this one did, such as key:agent or sandbox:ID")
	cmd.Flags().StringVar(&query.Action, "action", "", "only this action or kind, such as sandbox.kill or egress")
	cmd.Flags().StringVar(&query.Target, "target", "", "only what was done to this id or name")
	cmd.Flags().Var((*timeFlag)(&query.Since), "since", "a date, a time, or a duration ago")
	cmd.Flags().Var((*count)(&query.Limit), "limit", "how many of the latest entries")
	return cmd
}
