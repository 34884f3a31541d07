package cli

import (
	"cmp"
	"errors"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"cubby/internal/client"
	"cubby/internal/proto/rest"
)

const hostUsage = "send it only to this name or *.wildcard (repeatable)"

var anySecret = fromList((*client.Client).Secrets, func(s rest.Secret) string {
	return sanitize(s.Name, "") + "\t" + sanitize(formatBinding(s), "")
})

func formatBinding(secret rest.Secret) string {
	return cmp.Or(strings.Join(secret.Hosts, ","), "(unbound)")
}

func secretCommand() *cobra.Command {
	return group("secret", "Keep credentials that sandboxes can use but not read",
		secretCreateCommand(), secretUpdateCommand(), secretListCommand(), secretInfoCommand(),
		batchCommand("delete NAME...", "Delete secrets", "  cubby secret delete anthropic", (*client.Client).DeleteSecret))
}

// onlySecretName rejects a value among the arguments, without printing it.
func onlySecretName(cmd *cobra.Command, args []string) error {
	if len(args) > 1 || len(args) == 1 && strings.Contains(args[0], "=") {
		return usageError(cmd, errors.New("give only the name here: other users can see arguments, "+
			"so the value comes from standard input or a prompt"))
	}
	return argumentsOf(cmd.Use)(cmd, args)
}

func secretCreateCommand() *cobra.Command {
	var request rest.NewSecret
	cmd := &cobra.Command{
		Use: "create NAME", Short: "Store a secret from standard input or a prompt, and print its placeholder",
		Example: `  cubby secret create anthropic --host api.anthropic.com
  gh auth token | cubby secret create github --host github.com --host '*.github.com'`,
		Args:              onlySecretName,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: withClient(func(c *invocation) (err error) {
			request.Name = c.args[0]
			if request.Value, err = readHidden(c, "Value"); err != nil {
				return err
			}
			secret, err := c.api.CreateSecret(c.ctx, request)
			if err != nil {
				return err
			}
			return c.show(secret, row(secret.Placeholder))
		}),
	}
	cmd.Flags().StringArrayVar(&request.Hosts, "host", nil, hostUsage)
	cmd.Flags().VarP((*pairs)(&request.Metadata), "metadata", "m", "attach a label (repeatable)")
	cmd.Flags().BoolVar(&request.RandomizedPlaceholder, "randomized", false, "give it a random placeholder in place of its name")
	return cmd
}

func secretUpdateCommand() *cobra.Command {
	var request rest.SecretUpdate
	var unbind bool
	cmd := &cobra.Command{
		Use: "update NAME", Short: "Replace a secret's value from standard input or a prompt",
		Long: "Replace a secret's value from standard input or a prompt. Running sandboxes use\n" +
			"the new one from their next request. Hosts and labels stay unless you give others.",
		Example: "  cubby secret update anthropic < key.txt",
		Args:    onlySecretName,
		RunE: withClient(func(c *invocation) (err error) {
			if unbind {
				request.Hosts = []string{}
			}
			if request.Value, err = readHidden(c, "Value"); err != nil {
				return err
			}
			secret, err := c.api.UpdateSecret(c.ctx, c.args[0], request)
			if err != nil {
				return err
			}
			return c.show(secret)
		}),
	}
	cmd.Flags().StringArrayVar(&request.Hosts, "host", nil, hostUsage)
	cmd.Flags().VarP((*pairs)(&request.Metadata), "metadata", "m", "attach a label, in place of the earlier ones (repeatable)")
	cmd.Flags().BoolVar(&unbind, "unbind", false, "let an admin's rules send it to any host")
	cmd.MarkFlagsMutuallyExclusive("host", "unbind")
	return cmd
}

func secretListCommand() *cobra.Command {
	return &cobra.Command{
		Use: "list", Short: "List secrets",
		Example: "  cubby secret list",
		RunE: listing((*client.Client).Secrets, row("NAME", "VERSION", "UPDATED", "HOSTS"), func(s rest.Secret) []string {
			return row(s.Name, strconv.Itoa(s.CurrentVersion), formatTime(s.UpdatedAt), formatBinding(s))
		}),
	}
}

func secretInfoCommand() *cobra.Command {
	return &cobra.Command{
		Use: "info NAME", Short: "Show all about a secret but its value",
		Example: "  cubby secret info anthropic",
		RunE: withClient(func(c *invocation) error {
			s, err := c.api.Secret(c.ctx, c.args[0])
			if err != nil {
				return err
			}
			return c.show(s, row("ID", s.SecretID), row("Name", s.Name), row("Placeholder", s.Placeholder),
				row("Hosts", formatBinding(s)), row("Version", strconv.Itoa(s.CurrentVersion)),
				row("Created", formatTime(s.CreatedAt)), row("Updated", formatTime(s.UpdatedAt)),
				row("Metadata", formatPairs(s.Metadata)))
		}),
	}
}
