package cli

import (
	"cmp"

	"github.com/spf13/cobra"

	"cubby/internal/util/version"
)

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use: "version", Short: "Name this build and its gVisor",
		Args: arguments(0, 0), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			build := version.Get()
			return show(cmd, build, row("cubby", build.Version),
				row("gVisor", cmp.Or(build.GVisor, "none: this build is a client")), row("Go", build.Go+" "+build.Platform))
		},
	}
}
