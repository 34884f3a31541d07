package cli

import (
	"fmt"
	"net"
	"net/url"
	"strings"

	"github.com/spf13/cobra"

	"cubby/internal/client"
	"cubby/internal/util/shellquote"
)

func envCommand() *cobra.Command {
	return &cobra.Command{
		Use: "env", Short: "Print the variables that point cubby and the E2B SDKs at the server",
		Example: `  eval "$(sudo cubby env)"`,
		RunE: withClient(func(c *invocation) error {
			if c.api.Project() != "" {
				return fmt.Errorf("the E2B SDKs cannot select a project: give them a key of its own, "+
					"from `cubby key create NAME --admin --project %s`", c.api.Project())
			}
			server, err := url.Parse(c.api.URL())
			if err != nil {
				return err
			}
			values := map[string]string{}
			var exports strings.Builder
			for _, v := range [][2]string{
				{client.URLVariable, c.api.URL()},
				{client.KeyVariable, c.api.Key()},
				{"E2B_API_URL", c.api.URL()},
				{"E2B_SANDBOX_URL", c.api.URL()},
				{"E2B_VOLUME_API_URL", c.api.URL()},
				{"E2B_API_KEY", c.api.Key()},
				{"E2B_DOMAIN", domainOf(server)},
			} {
				values[v[0]] = v[1]
				fmt.Fprintf(&exports, "export %s=%s\n", v[0], shellquote.Quote(v[1]))
			}
			if c.wantJSON() {
				return c.printJSON(values)
			}
			_, err = fmt.Fprint(c.OutOrStdout(), &exports)
			return err
		}),
	}
}

// domainOf returns localhost for this machine, since the SDKs put labels in front of the domain.
func domainOf(server *url.URL) string {
	if ip := net.ParseIP(server.Hostname()); !ip.IsLoopback() && !ip.IsUnspecified() {
		return strings.TrimPrefix(server.Host, "api.")
	}
	return strings.TrimSuffix("localhost:"+server.Port(), ":")
}
