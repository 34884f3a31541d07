package cli

import (
	"github.com/spf13/cobra"

	"cubby/internal/client"
	"cubby/internal/proto/rest"
)

// runtimeFlag declares --runtime. usage should name the default.
func runtimeFlag(cmd *cobra.Command, name *string, usage string) {
	cmd.Flags().StringVar(name, "runtime", "", "container, gvisor or microvm: "+usage)
	completeFlag(cmd, "runtime", oneOf("container", "gvisor", "microvm"))
}

const sandboxRuntimeUsage = "what isolates it (default: the profile's or the template's)"

func runtimeCommand() *cobra.Command {
	return group("runtime", "Inspect what can isolate a sandbox", &cobra.Command{
		Use: "list", Aliases: []string{"ls"}, Short: "List the runtimes, weakest first, and say which the server can run",
		Args: arguments(0, 0), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: withClient(func(cmd *cobra.Command, api *client.Client, _ []string) error {
			runtimes, err := api.Runtimes(cmd.Context())
			if err != nil {
				return err
			}
			rows := [][]string{{"NAME", "SAVES", "STATUS"}}
			for _, r := range runtimes {
				rows = append(rows, row(r.Name, formatSaves(r), formatAvailability(r)))
			}
			return show(cmd, runtimes, rows...)
		}),
	})
}

func formatSaves(r rest.Runtime) string {
	switch {
	case r.SavesMemoryWithVolumes:
		return "files and memory"
	case r.SavesMemory:
		return "files, and memory without volumes"
	}
	return "files"
}

func formatAvailability(r rest.Runtime) string {
	switch {
	case !r.Available:
		return r.Reason
	case r.IsDefault:
		return "available (default)"
	}
	return "available"
}
