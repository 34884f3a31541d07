package cli

import (
	"cmp"
	"context"
	"errors"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"cubby/internal/client"
)

// invocation is one run of a command.
type invocation struct {
	*cobra.Command
	ctx  context.Context
	args []string
	// api is nil until the server has been found.
	api *client.Client
}

type (
	runFunc         = func(cmd *cobra.Command, args []string) error
	listFunc[T any] = func(*client.Client, context.Context) ([]T, error)
)

// withoutClient makes a command's RunE from a function that needs no server, or finds one by itself.
func withoutClient(run func(*invocation) error) runFunc {
	return func(cmd *cobra.Command, args []string) error {
		c := &invocation{Command: cmd, ctx: cmd.Context(), args: args}
		err := run(c)
		if c.api != nil {
			c.api.Close()
		}
		return err
	}
}

// withClient makes a command's RunE from a function that needs the server.
func withClient(run func(*invocation) error) runFunc {
	return withoutClient(func(c *invocation) (err error) {
		if c.api, err = discover(c.Command); err != nil {
			return err
		}
		return run(c)
	})
}

// listing makes a RunE that shows a list as a table.
func listing[T any](list listFunc[T], header []string, cells func(T) []string) runFunc {
	return withClient(func(c *invocation) error {
		items, err := list(c.api, c.ctx)
		if err != nil {
			return err
		}
		return showTable(c, items, header, cells)
	})
}

// forEachArgument makes a RunE that calls do for each argument.
func forEachArgument(do func(c *invocation, name string) error) runFunc {
	return withClient(func(c *invocation) error {
		return c.forEach(func(name string) error { return do(c, name) })
	})
}

// batchCommand is a command with no flags, which makes one call of the API for each argument.
func batchCommand(use, short, example string, call func(*client.Client, context.Context, string) error) *cobra.Command {
	return &cobra.Command{
		Use: use, Short: short, Example: example,
		RunE: forEachArgument(func(c *invocation, name string) error { return call(c.api, c.ctx, name) }),
	}
}

func (c *invocation) argumentOr(i int, fallback string) string {
	if i < len(c.args) {
		return c.args[i]
	}
	return fallback
}

func (c *invocation) dataDir() string { return client.DataDir(c.Flag("data-dir").Value.String()) }

func (c *invocation) wantJSON() bool { return c.Flag("json").Value.String() == "true" }

func (c *invocation) usageError(message string) error {
	return usageError(c.Command, errors.New(message))
}

func selectedProject(cmd *cobra.Command) string {
	return cmp.Or(cmd.Flag("project").Value.String(), strings.TrimSpace(os.Getenv(client.ProjectVariable)))
}

func discover(cmd *cobra.Command) (*client.Client, error) {
	api, err := client.Discover(cmd.Flag("data-dir").Value.String())
	if err != nil {
		return nil, err
	}
	return api.In(selectedProject(cmd)), nil
}
