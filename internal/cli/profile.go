package cli

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"cubby/internal/client"
	"cubby/internal/proto/rest"
)

var anyProfile = fromList((*client.Client).Profiles, func(p rest.Profile) string { return sanitize(p.Name, "") })

func profileCommand() *cobra.Command {
	return group("profile", "See the trust profiles of the server's configuration", &cobra.Command{
		Use: "list", Aliases: []string{"ls"}, Short: "List the profiles that this key may use",
		Example: "  cubby profile list --json",
		Args:    arguments(0, 0), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: withClient(func(cmd *cobra.Command, api *client.Client, _ []string) error {
			profiles, err := api.Profiles(cmd.Context())
			if err != nil {
				return err
			}
			rows := [][]string{{"NAME", "TEMPLATE", "NETWORK", "LIFETIME", "ESCALATION"}}
			for _, p := range profiles {
				rows = append(rows, profileRow(p))
			}
			return show(cmd, profiles, rows...)
		}),
	})
}

func profileRow(p rest.Profile) []string {
	network, life, policies := "none", "-", map[string]string{}
	switch {
	case p.Internet && len(p.DenyOut) > 0:
		network = fmt.Sprintf("internet, %d denied", len(p.DenyOut))
	case p.Internet:
		network = "internet"
	case len(p.AllowOut) > 0:
		network = fmt.Sprintf("%d allowed", len(p.AllowOut))
	}
	if p.MaxLifetimeSeconds > 0 {
		life = formatSeconds(p.MaxLifetimeSeconds)
	}
	for _, policy := range p.Escalations {
		policies[policy.Profile] = policy.Decision
	}
	return row(p.Name, cmp.Or(p.Template, "any"), network, life, cmp.Or(formatPairs(policies), "-"))
}
