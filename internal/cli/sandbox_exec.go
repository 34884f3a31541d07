package cli

import (
	"cmp"

	"github.com/spf13/cobra"
)

func execCommand() *cobra.Command {
	var flags commandFlags
	cmd := &cobra.Command{
		Use: "exec ID [flags] [--] PROGRAM [ARG...]", Short: "Run a command in a sandbox",
		Long: `Run a command in a sandbox, with a login shell's environment. It runs once and
loses no input or output, even if the connection breaks or the server restarts.
A paused sandbox is resumed; a running one's life is not lengthened.

` + commandHelp,
		Example: `  cubby sandbox exec $id -- python -c 'print(6 * 7)'
  cubby sandbox exec $id --cwd /workspace -c 'make test 2>&1 | tail'
  cubby sandbox exec $id -- wc -l < input.csv`,
		Args: cobra.ArbitraryArgs,
		RunE: withoutClient(func(c *invocation) error {
			if err := argumentsOf("exec ID")(c.Command, c.args[:min(len(c.args), 1)]); err != nil {
				return err
			}
			id := c.args[0]
			c.args = c.args[1:]
			if c.ArgsLenAtDash() < 0 { // Parsing stopped at the id, and flags may follow it.
				if err := c.Flags().Parse(c.args); err != nil {
					return usageError(c.Command, err)
				}
				c.args = c.Flags().Args()
			}
			if c.Flags().Changed("help") {
				return c.Help()
			}
			command, err := flags.command(c)
			if err != nil {
				return err
			}
			if c.api, err = discover(c.Command); err != nil {
				return err
			}
			sandbox, err := attach(c, id, flags.user)
			if err != nil {
				return err
			}
			result, err := flags.execute(c, sandbox, command)
			if err != nil {
				return err
			}
			return cmp.Or(c.show(result), result.err())
		}),
	}
	flags.declare(cmd)
	cmd.Flags().StringVarP(&flags.dir, "cwd", "w", "", "the working directory (default: the template's)")
	return cmd
}
