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

const foldersHelp = "for a folder, mount the volume in a sandbox and use `cubby sandbox files`"

func volumePutCommand() *cobra.Command {
	return &cobra.Command{
		Use: "put NAME LOCAL [PATH]", Short: "Copy a file into a volume",
		Long:              "Copy a file into a volume. A LOCAL of - is standard input; " + foldersHelp + ".",
		Example:           "  cubby volume files put data model.bin /models/",
		ValidArgsFunction: inOrder(anyVolume, localFiles),
		RunE: withVolume(func(cmd *cobra.Command, volume *client.Volume, args []string) error {
			ctx, local, remote := cmd.Context(), args[0], argumentOr(args, 1, "/")
			entry, _ := volume.Stat(ctx, remote)
			if entry.Type == rest.VolumeEntryTypeDirectory || strings.HasSuffix(remote, "/") {
				if local == standardStream {
					return fmt.Errorf("%s is a folder: name the file that standard input should become", remote)
				}
				remote = path.Join(remote, filepath.Base(local))
			}
			source, mode := cmd.InOrStdin(), fs.FileMode(0)
			if local != standardStream {
				file, err := os.Open(local)
				if err != nil {
					return err
				}
				defer file.Close()
				info, err := file.Stat()
				if err != nil || info.IsDir() {
					return cmp.Or(err, fmt.Errorf("%s is a folder: %s", local, foldersHelp))
				}
				source, mode = file, info.Mode().Perm()
			}
			entry, err := volume.Write(ctx, remote, source, uint32(mode))
			if err != nil {
				return err
			}
			return show(cmd, entry, row(entry.Path+": "+formatBytes(entry.Size)))
		}),
	}
}

func volumeGetCommand() *cobra.Command {
	return &cobra.Command{
		Use: "get NAME PATH [LOCAL]", Short: "Copy a file out of a volume",
		Long:              "Copy a file out of a volume. A LOCAL of - is standard output; " + foldersHelp + ".",
		Example:           "  cubby volume files get data /out/report.json - | jq .",
		ValidArgsFunction: inOrder(anyVolume, cobra.NoFileCompletions, localFiles),
		RunE: withVolume(func(cmd *cobra.Command, volume *client.Volume, args []string) error {
			remote, local := args[0], argumentOr(args, 1, ".")
			content, err := volume.Read(cmd.Context(), remote)
			if err != nil {
				return err
			}
			defer content.Close()
			if local == standardStream {
				_, err := io.Copy(cmd.OutOrStdout(), content)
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
			return show(cmd, map[string]any{"path": local, "size": size}, row(local+": "+formatBytes(size)))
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
		Use: "ls NAME [PATH]", Short: "List a folder of a volume",
		Example:           "  cubby volume files ls data /models --depth 2",
		ValidArgsFunction: inOrder(anyVolume),
		RunE: withVolume(func(cmd *cobra.Command, volume *client.Volume, args []string) error {
			entries, err := volume.List(cmd.Context(), argumentOr(args, 0, "/"), int(depth))
			if err != nil {
				return err
			}
			header := row("TYPE", "MODE", "OWNER", "SIZE", "MODIFIED", "PATH")
			return showTable(cmd, entries, header, func(e rest.VolumeEntry) []string {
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
		Use: "rm NAME PATH...", Short: "Remove files, or folders with all that is in them",
		Example:           "  cubby volume files rm data /tmp",
		ValidArgsFunction: inOrder(anyVolume),
		RunE: withVolume(func(cmd *cobra.Command, volume *client.Volume, paths []string) error {
			return forEach(cmd, paths, func(path string) error { return volume.Remove(cmd.Context(), path) })
		}),
	}
}
