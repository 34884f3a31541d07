package cli

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"cubby/internal/client"
	"cubby/internal/proto/rest"
)

var anyKey = fromList((*client.Client).Keys, func(key rest.Key) string { return sanitize(key.Name, "") })

func keyCommand() *cobra.Command {
	return group("key", "Make and revoke a project's API keys", keyCreateCommand(), keyListCommand(),
		batchCommand("revoke NAME...", "Make keys useless; their sandboxes stay",
			"  cubby key revoke agent", (*client.Client).RevokeKey))
}

func keyCreateCommand() *cobra.Command {
	var request rest.NewKey
	cmd := &cobra.Command{
		Use: "create NAME", Short: "Make a key and print it, this once",
		Example: `  export E2B_API_KEY=$(cubby key create agent --profile untrusted)
  cubby key create ci --profile restricted,untrusted
  cubby key create owner --admin --project acme`,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: withClient(func(c *invocation) error {
			if request.Admin == (len(request.Profiles) > 0) {
				return c.usageError("give either --profile or --admin")
			}
			request.Name = c.args[0]
			key, err := c.api.CreateKey(c.ctx, request)
			if err != nil {
				return err
			}
			return c.show(key, row(key.Key))
		}),
	}
	cmd.Flags().StringSliceVar(&request.Profiles, "profile", nil,
		"a profile that it may use; the first is its default (repeatable)")
	cmd.Flags().BoolVar(&request.Admin, "admin", false, "let it do everything in its project, such as approve escalations")
	completeFlag(cmd, "profile", anyProfile)
	return cmd
}

func keyListCommand() *cobra.Command {
	return &cobra.Command{
		Use: "list", Short: "List keys",
		Example: "  cubby key list",
		RunE: listing((*client.Client).Keys, row("NAME", "PROFILES", "CREATED"), func(key rest.Key) []string {
			return row(key.Name, cmp.Or(strings.Join(key.Profiles, ","), "(admin)"), formatTime(key.CreatedAt))
		}),
	}
}

var anyProfile = fromList((*client.Client).Profiles, func(p rest.Profile) string { return sanitize(p.Name, "") })

func profileCommand() *cobra.Command {
	header := row("NAME", "TEMPLATE", "NETWORK", "LIFETIME", "ESCALATION")
	return group("profile", "See the trust profiles of the server's configuration", &cobra.Command{
		Use: "list", Short: "List the profiles that this key may use",
		Example: "  cubby profile list --json",
		RunE:    listing((*client.Client).Profiles, header, profileRow),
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
