package cli

import (
	"errors"
	"path"
	"strings"

	"github.com/spf13/cobra"

	"cubby/internal/client"
	"cubby/internal/proto/rest"
)

// volumeMounts is a flag that gathers NAME:PATH.
type volumeMounts []rest.VolumeMount

func (v *volumeMounts) Set(text string) error {
	name, point, _ := strings.Cut(text, ":")
	switch {
	case strings.ContainsAny(name, "/.~"):
		return errors.New("NAME is a volume from `cubby volume create`; a directory of the host cannot be mounted")
	case name == "" || !path.IsAbs(point):
		return errors.New("write it as NAME:/PATH")
	case strings.Contains(point, ":"):
		return errors.New("a volume takes no options such as :ro")
	}
	*v = append(*v, rest.VolumeMount{Name: name, Path: point})
	return nil
}

func (*volumeMounts) String() string { return "" }
func (*volumeMounts) Type() string   { return "NAME:PATH" }

var anyVolume = fromList((*client.Client).Volumes, func(v rest.Volume) string {
	return sanitize(v.Name, "") + "\t" + formatMB(v.SizeMB)
})

func volumeCommand() *cobra.Command {
	return group("volume", "Keep files that outlive sandboxes, and share them",
		volumeCreateCommand(), volumeListCommand(), volumeInfoCommand(),
		batchCommand("delete NAME...", "Delete volumes and all that is in them",
			"  cubby volume delete cache", (*client.Client).DeleteVolume),
		group("files", "Copy, list and remove a volume's files, with no sandbox",
			volumePutCommand(), volumeGetCommand(), volumeLsCommand(), volumeRmCommand()))
}

func volumeCreateCommand() *cobra.Command {
	var size megabytes
	cmd := &cobra.Command{
		Use: "create NAME", Short: "Make an empty volume and print its id",
		Example: `  cubby volume create cache --size 20G
  cubby run --volume cache:/cache -- ls /cache`,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: withClient(func(c *invocation) error {
			volume, err := c.api.CreateVolume(c.ctx, rest.NewVolume{Name: c.args[0], SizeMB: int(size)})
			if err != nil {
				return err
			}
			return c.show(volume, row(volume.VolumeID))
		}),
	}
	cmd.Flags().Var(&size, "size", "the most that it holds, like 20G (default: the server's)")
	return cmd
}

func volumeListCommand() *cobra.Command {
	return &cobra.Command{
		Use: "list", Short: "List volumes",
		Example: "  cubby volume list",
		RunE: listing((*client.Client).Volumes, row("ID", "NAME", "SIZE", "CREATED"), func(v rest.Volume) []string {
			return row(v.VolumeID, v.Name, formatMB(v.SizeMB), formatTime(v.CreatedAt))
		}),
	}
}

// withVolume makes a command's RunE from a function that needs the volume that its first argument names.
func withVolume(run func(*invocation, *client.Volume) error) runFunc {
	return withClient(func(c *invocation) error {
		volume, err := c.api.Volume(c.ctx, c.args[0])
		if err != nil {
			return err
		}
		c.args = c.args[1:]
		return run(c, volume)
	})
}

func volumeInfoCommand() *cobra.Command {
	return &cobra.Command{
		Use: "info NAME", Short: "Show a volume and how full it is",
		Example: "  cubby volume info cache",
		RunE: withVolume(func(c *invocation, v *client.Volume) error {
			usage, err := v.Usage(c.ctx)
			if err != nil {
				return err
			}
			both := struct {
				rest.Volume
				rest.VolumeUsage
			}{v.Volume, usage}
			return c.show(both, row("ID", v.VolumeID), row("Name", v.Name), row("Created", formatTime(v.CreatedAt)),
				row("Size", formatMB(v.SizeMB)), row("Used", formatBytes(usage.UsedBytes)),
				row("Free", formatBytes(usage.FreeBytes)))
		}),
	}
}
