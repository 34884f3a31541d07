package cli

import (
	"cmp"

	"github.com/spf13/cobra"

	"cubby/internal/client"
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
		Args: cobra.ArbitraryArgs, ValidArgsFunction: inOrder(anySandbox),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := argumentsOf("exec ID")(cmd, args[:min(len(args), 1)]); err != nil {
				return err
			}
			id, argv := args[0], args[1:]
			if cmd.ArgsLenAtDash() < 0 { // Parsing stopped at the id, and flags may follow it.
				if err := cmd.Flags().Parse(argv); err != nil {
					return usageError(cmd, err)
				}
				argv = cmd.Flags().Args()
			}
			if cmd.Flags().Changed("help") {
				return cmd.Help()
			}
			command, err := flags.command(cmd, argv)
			if err != nil {
				return err
			}
			return withClient(func(cmd *cobra.Command, api *client.Client, argv []string) error {
				sandbox, err := attach(cmd, api, id, flags.user)
				if err != nil {
					return err
				}
				result, err := flags.execute(cmd, sandbox, command, argv)
				if err != nil {
					return err
				}
				return cmp.Or(show(cmd, result), result.err())
			})(cmd, argv)
		},
	}
	flags.declare(cmd)
	cmd.Flags().StringVarP(&flags.dir, "cwd", "w", "", "the working directory (default: the template's)")
	return cmd
}
