package cli

import (
	"cmp"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"cubby/internal/client"
	"cubby/internal/client/mcp"
)

const (
	gitTokenVariable = "GITHUB_TOKEN"
	gitHostVariable  = "CUBBY_GIT_HOST"
)

func mcpCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "mcp", Short: "Offer sandboxes to an agent as MCP tools, on standard input and output",
		Long: `Offer sandboxes to an agent as MCP tools, on standard input and output.

With ` + gitTokenVariable + `, private repositories work, and the token stays outside the
sandboxes. The server also offers these tools over HTTP, at /mcp.`,
		Example: "  cubby mcp config claude-code",
		RunE: withClient(func(c *invocation) error {
			git, err := mcp.NewGitAccess(os.Getenv(gitTokenVariable), gitHost(c))
			if err != nil {
				return err
			}
			return mcp.ServeStdio(c.ctx, c.api, git)
		}),
	}
	cmd.PersistentFlags().String("git-host", "",
		"the host that gets $"+gitTokenVariable+" (default $"+gitHostVariable+" or github.com)")
	cmd.AddCommand(mcpConfigCommand())
	return cmd
}

func gitHost(c *invocation) string {
	return cmp.Or(c.Flag("git-host").Value.String(), os.Getenv(gitHostVariable))
}

func mcpConfigCommand() *cobra.Command {
	return &cobra.Command{
		Use: "config CLIENT", Short: "Print the set-up that adds Cubby to a client",
		Long: "Print the set-up that adds Cubby to a client. " +
			"It holds your API key.\n\nClients: " + strings.Join(mcp.Clients(), ", ") + ".",
		Example:   "  cubby mcp config cursor",
		ValidArgs: mcp.Clients(),
		RunE: withClient(func(c *invocation) error {
			// A desktop program does not have the shell's PATH.
			program, err := os.Executable()
			if err != nil {
				return err
			}
			env := map[string]string{client.URLVariable: c.api.URL(), client.KeyVariable: c.api.Key()}
			launch := mcp.Launch{Command: program, Args: []string{"mcp"}, Env: env}
			if c.api.Project() != "" {
				launch.Env[client.ProjectVariable] = c.api.Project()
			}
			if host := gitHost(c); host != "" {
				if _, err := mcp.NewGitAccess("", host); err != nil {
					return err
				}
				launch.Env[gitHostVariable] = host
			}
			text, place, err := mcp.Setup(c.args[0], launch)
			if err != nil {
				return err
			}
			if c.wantJSON() {
				return c.printJSON(map[string]string{"text": text, "place": place})
			}
			c.notice("%s. For private repositories, add %s beside %s.", place, gitTokenVariable, client.KeyVariable)
			_, err = fmt.Fprintln(c.OutOrStdout(), text)
			return err
		}),
	}
}
