package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"cubby/internal/client"
)

func templateCommand() *cobra.Command {
	return group("template", "Manage what sandboxes start from",
		templateBuildCommand(), templateImportCommand(), templateListCommand(), templateLogsCommand(),
		templateDeleteCommand(), templatePrepareCommand())
}

func templatePrepareCommand() *cobra.Command {
	var runtime string
	cmd := &cobra.Command{
		Use: "prepare NAME...", Short: "Ready templates ahead of use, and wait for them",
		Long: `Build built-in templates ahead of use, and wait for them. With --runtime, ready
any template for that runtime, so that its first create is quick.`,
		Example: `  cubby template prepare base
  cubby template prepare --runtime microvm base web`,
		Args: arguments(1, unlimited), ValidArgsFunction: builtInTemplate,
		RunE: withClient(func(cmd *cobra.Command, api *client.Client, args []string) error {
			return forEach(cmd, args, func(name string) error { return prepare(cmd, api, name, runtime) })
		}),
	}
	runtimeFlag(cmd, &runtime, "fetch what it needs, and start each template once under it")
	return cmd
}

// prepare waits for a template, and shows the progress on standard error.
func prepare(cmd *cobra.Command, api *client.Client, name, runtime string) error {
	_, err := api.PrepareForRuntime(cmd.Context(), name, runtime, func(line string) {
		fmt.Fprintln(cmd.ErrOrStderr(), sanitize(name+": "+line, "\t"))
	})
	return err
}
