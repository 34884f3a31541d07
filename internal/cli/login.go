package cli

import (
	"errors"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"cubby/internal/client"
)

func loginCommand() *cobra.Command {
	return &cobra.Command{
		Use: "login URL", Short: "Keep a server's URL and a key for later commands",
		Long:    "Keep a server's URL and a key for later commands. The key comes from a prompt, or from standard input.",
		Example: "  cubby login https://api.sandboxes.example.com\n  cubby login http://127.0.0.1:8787 < key.txt",
		RunE: withoutClient(func(c *invocation) error {
			if c.Flag("project").Changed {
				return c.usageError("a login keeps no project: log in with that project's key, or set " + client.ProjectVariable)
			}
			key, err := readHidden(c, "API key")
			if err != nil {
				return err
			}
			api, err := client.New(c.args[0], key)
			if err != nil {
				return err
			}
			defer api.Close()
			who, err := api.Whoami(c.ctx)
			if err == nil {
				err = client.Login{URL: api.URL(), Key: key}.Save()
			}
			if err != nil {
				return err
			}
			if os.Getenv(client.URLVariable)+os.Getenv(client.KeyVariable) != "" {
				c.notice("%s and %s come first, so unset them to use this login", client.URLVariable, client.KeyVariable)
			}
			return c.show(who, row("Logged in to "+api.URL()+" as "+who.Caller+" of the project "+who.Project))
		}),
	}
}

func logoutCommand() *cobra.Command {
	return &cobra.Command{
		Use: "logout", Short: "Forget the login; its key stays valid",
		RunE: func(*cobra.Command, []string) error {
			path, err := client.LoginPath()
			if err == nil {
				err = os.Remove(path)
			}
			if errors.Is(err, fs.ErrNotExist) {
				return nil
			}
			return err
		},
	}
}
