package cli

import "github.com/spf13/cobra"

// sizeFlags choose what a sandbox may use.
type sizeFlags struct {
	name         string
	cpus         count
	memory, disk megabytes
}

func (s *sizeFlags) declare(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&s.name, "size", "", "small (1 CPU, 512M), medium (2, 2G) or large (4, 8G)")
	flags.Var(&s.cpus, "cpus", "CPUs (default: the template's)")
	flags.Var(&s.memory, "memory", "memory, like 512M or 4G (default: the template's)")
	flags.Var(&s.disk, "disk", "room for files, like 20G (default: the template's)")
	completeFlag(cmd, "size", oneOf("small", "medium", "large"))
}
