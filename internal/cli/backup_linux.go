package cli

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"cubby/internal/server"
	"cubby/internal/server/backup"
	"cubby/internal/util/durable"
)

func backupCommand() *cobra.Command {
	return &cobra.Command{
		Use: "backup FILE", Short: "Save the data of the server that runs on this machine",
		Long: "Save the data of the server that runs on this machine. Running sandboxes are saved as paused ones, and run on.\n" +
			"The file holds the server's keys, which open its secrets. - is standard output.",
		Example:           "  sudo cubby backup cubby.tar.zst",
		ValidArgsFunction: localFiles,
		RunE: func(cmd *cobra.Command, args []string) error {
			if args[0] == "-" {
				if isTerminal(os.Stdout) {
					return usageError(cmd, errors.New("a backup is no text: redirect the output, or name a file"))
				}
				manifest, err := server.Backup(cmd.Context(), dataDir(cmd), os.Stdout)
				if err != nil {
					return err
				}
				reportBackup(cmd, "saved", manifest)
				return failIfFlawed(manifest)
			}
			earlier, _ := os.Lstat(args[0])
			if earlier != nil && !earlier.Mode().IsRegular() {
				return errors.New(args[0] + " is no plain file; to write to a device or a pipe, give - and redirect")
			}
			// An earlier backup is replaced only by a complete one.
			temp, err := os.CreateTemp(filepath.Dir(args[0]), "."+filepath.Base(args[0])+".partial-")
			if err != nil {
				return err
			}
			defer os.Remove(temp.Name())
			manifest, err := server.Backup(cmd.Context(), dataDir(cmd), temp)
			if err = errors.Join(err, temp.Close()); err != nil {
				return err
			}
			target := args[0]
			if earlier != nil && len(manifest.Flaws) > 0 {
				target += ".incomplete"
				notice(cmd, "%s is kept, since it may have the only good copy of what is named below; this backup is %s",
					args[0], target)
			}
			if err := durable.Publish(temp.Name(), target); err != nil {
				return err
			}
			reportBackup(cmd, "saved", manifest)
			return errors.Join(show(cmd, manifest), failIfFlawed(manifest))
		},
	}
}

func restoreCommand() *cobra.Command {
	return &cobra.Command{
		Use: "restore FILE", Short: "Make an empty data directory into that of a backup",
		Example:           "  sudo cubby restore cubby.tar.zst && sudo cubby serve",
		ValidArgsFunction: localFiles,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			file := os.Stdin
			if args[0] != "-" {
				if file, err = os.Open(args[0]); err != nil {
					return err
				}
			}
			defer file.Close()
			defer context.AfterFunc(cmd.Context(), func() { file.Close() })()
			manifest, err := server.Restore(cmd.Context(), dataDir(cmd), file)
			if err != nil {
				return err
			}
			reportBackup(cmd, "restored", manifest)
			return show(cmd, manifest)
		},
	}
}

func reportBackup(cmd *cobra.Command, verb string, manifest backup.Manifest) {
	notice(cmd, "%s the data of %s; paused sandboxes: %d, volumes: %d",
		verb, formatTime(manifest.TakenAt), manifest.Paused, manifest.Volumes)
	if len(manifest.Interrupted) > 0 {
		notice(cmd, "of those, %d were running; %d of them have their files only", len(manifest.Interrupted), manifest.FilesOnly)
	}
	if manifest.Running > 0 {
		notice(cmd, "running sandboxes are left out (%d)", manifest.Running)
	}
	for _, flaw := range manifest.Flaws {
		notice(cmd, "%s", flaw)
	}
}

// failIfFlawed makes the exit code non-zero for an incomplete backup, since a script may read nothing else.
func failIfFlawed(manifest backup.Manifest) error {
	if len(manifest.Flaws) == 0 {
		return nil
	}
	return errors.New("the backup is written and can be restored, but for what is named above")
}
