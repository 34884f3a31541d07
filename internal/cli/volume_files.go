package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"cubby/internal/client"
	"cubby/internal/proto/rest"
	"cubby/internal/util/ids"
)

const directoriesHelp = "for a directory, mount the volume in a sandbox and use `cubby sandbox files`"

func volumePutCommand() *cobra.Command {
	return &cobra.Command{
		Use: "put NAME LOCAL [PATH]", Short: "Copy a file into a volume",
		Long:    "Copy a file into a volume. A LOCAL of - is standard input; " + directoriesHelp + ".",
		Example: "  cubby volume files put data model.bin /models/",
		RunE: withVolume(func(c *invocation, volume *client.Volume) error {
			local, remote := c.args[0], c.argumentOr(1, "/")
			entry, _ := volume.Stat(c.ctx, remote)
			if entry.Type == rest.VolumeEntryTypeDirectory || strings.HasSuffix(remote, "/") {
				if local == standardStream {
					return fmt.Errorf("%s is a directory: name the file that standard input should become", remote)
				}
				remote = path.Join(remote, filepath.Base(local))
			}
			source, mode := c.InOrStdin(), fs.FileMode(0)
			if local != standardStream {
				file, err := os.Open(local)
				if err != nil {
					return err
				}
				defer file.Close()
				info, err := file.Stat()
				if err != nil || info.IsDir() {
					return cmp.Or(err, fmt.Errorf("%s is a directory: %s", local, directoriesHelp))
				}
				source, mode = file, info.Mode().Perm()
			}
			entry, err := volume.Write(c.ctx, remote, source, uint32(mode))
			if err != nil {
				return err
			}
			return c.show(entry, row(entry.Path+": "+formatBytes(entry.Size)))
		}),
	}
}

func volumeGetCommand() *cobra.Command {
	return &cobra.Command{
		Use: "get NAME PATH [LOCAL]", Short: "Copy a file out of a volume",
		Long:    "Copy a file out of a volume. A LOCAL of - is standard output; " + directoriesHelp + ".",
		Example: "  cubby volume files get data /out/report.json - | jq .",
		RunE: withVolume(func(c *invocation, volume *client.Volume) error {
			remote, local := c.args[0], c.argumentOr(1, ".")
			content, err := volume.Read(c.ctx, remote)
			if err != nil {
				return err
			}
			defer content.Close()
			if local == standardStream {
				_, err := io.Copy(c.OutOrStdout(), content)
				return err
			}
			if info, err := os.Stat(local); err == nil && info.IsDir() {
				local = filepath.Join(local, path.Base(remote))
			} else if err == nil && !info.Mode().IsRegular() {
				return fmt.Errorf("%s is not a regular file: use - for standard output", local)
			}
			size, err := saveAtomically(local, content)
			if err != nil {
				return err
			}
			return c.show(map[string]any{"path": local, "size": size}, row(local+": "+formatBytes(size)))
		}),
	}
}

// saveAtomically replaces a local file only when all of the content has arrived.
func saveAtomically(local string, content io.Reader) (int64, error) {
	temp, err := os.Create(filepath.Join(filepath.Dir(local), ".cubby-"+ids.New()))
	if err != nil {
		return 0, fmt.Errorf("cannot write %s: %w", local, errors.Unwrap(err))
	}
	defer os.Remove(temp.Name())
	size, err := io.Copy(temp, content)
	if err := errors.Join(err, temp.Close()); err != nil {
		return 0, err
	}
	return size, os.Rename(temp.Name(), local)
}

func volumeLsCommand() *cobra.Command {
	depth := count(1)
	cmd := &cobra.Command{
		Use: "ls NAME [PATH]", Short: "List a directory of a volume",
		Example: "  cubby volume files ls data /models --depth 2",
		RunE: withVolume(func(c *invocation, volume *client.Volume) error {
			entries, err := volume.List(c.ctx, c.argumentOr(0, "/"), int(depth))
			if err != nil {
				return err
			}
			header := row("TYPE", "MODE", "OWNER", "SIZE", "MODIFIED", "PATH")
			return showTable(c, entries, header, func(e rest.VolumeEntry) []string {
				if e.Target != "" {
					e.Path += " -> " + e.Target
				}
				return row(string(e.Type), fmt.Sprintf("%04o", e.Mode),
					fmt.Sprintf("%d:%d", e.UID, e.GID), formatBytes(e.Size), formatTime(e.Mtime), e.Path)
			})
		}),
	}
	cmd.Flags().Var(&depth, "depth", "how many levels to list")
	return cmd
}

func volumeRmCommand() *cobra.Command {
	return &cobra.Command{
		Use: "rm NAME PATH...", Short: "Remove files, or directories with all that is in them",
		Example: "  cubby volume files rm data /tmp",
		RunE: withVolume(func(c *invocation, volume *client.Volume) error {
			return c.forEach(func(path string) error { return volume.Remove(c.ctx, path) })
		}),
	}
}
