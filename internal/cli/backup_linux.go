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
		Example: "  sudo cubby backup cubby.tar.zst",
		RunE: withoutClient(func(c *invocation) error {
			if c.args[0] == "-" {
				if isTerminal(os.Stdout) {
					return c.usageError("a backup is no text: redirect the output, or name a file")
				}
				manifest, err := server.Backup(c.ctx, c.dataDir(), os.Stdout)
				if err != nil {
					return err
				}
				reportBackup(c, "saved", manifest)
				return failIfFlawed(manifest)
			}
			earlier, _ := os.Lstat(c.args[0])
			if earlier != nil && !earlier.Mode().IsRegular() {
				return errors.New(c.args[0] + " is no plain file; to write to a device or a pipe, give - and redirect")
			}
			// An earlier backup is replaced only by a complete one.
			temp, err := os.CreateTemp(filepath.Dir(c.args[0]), "."+filepath.Base(c.args[0])+".partial-")
			if err != nil {
				return err
			}
			defer os.Remove(temp.Name())
			manifest, err := server.Backup(c.ctx, c.dataDir(), temp)
			if err = errors.Join(err, temp.Close()); err != nil {
				return err
			}
			target := c.args[0]
			if earlier != nil && len(manifest.Flaws) > 0 {
				target += ".incomplete"
				c.notice("%s is kept, since it may have the only good copy of what is named below; this backup is %s",
					c.args[0], target)
			}
			if err := durable.Publish(temp.Name(), target); err != nil {
				return err
			}
			reportBackup(c, "saved", manifest)
			return errors.Join(c.show(manifest), failIfFlawed(manifest))
		}),
	}
}

func restoreCommand() *cobra.Command {
	return &cobra.Command{
		Use: "restore FILE", Short: "Make an empty data directory into that of a backup",
		Example: "  sudo cubby restore cubby.tar.zst && sudo cubby serve",
		RunE: withoutClient(func(c *invocation) (err error) {
			file := os.Stdin
			if c.args[0] != "-" {
				if file, err = os.Open(c.args[0]); err != nil {
					return err
				}
			}
			defer file.Close()
			defer context.AfterFunc(c.ctx, func() { file.Close() })()
			manifest, err := server.Restore(c.ctx, c.dataDir(), file)
			if err != nil {
				return err
			}
			reportBackup(c, "restored", manifest)
			return c.show(manifest)
		}),
	}
}

func reportBackup(c *invocation, verb string, manifest backup.Manifest) {
	c.notice("%s the data of %s; paused sandboxes: %d, volumes: %d",
		verb, formatTime(manifest.TakenAt), manifest.Paused, manifest.Volumes)
	if len(manifest.Interrupted) > 0 {
		c.notice("of those, %d were running; %d of them have their files only", len(manifest.Interrupted), manifest.FilesOnly)
	}
	if manifest.Running > 0 {
		c.notice("running sandboxes are left out (%d)", manifest.Running)
	}
	for _, flaw := range manifest.Flaws {
		c.notice("%s", flaw)
	}
}

// failIfFlawed makes the exit code non-zero for an incomplete backup, since a script may read nothing else.
func failIfFlawed(manifest backup.Manifest) error {
	if len(manifest.Flaws) == 0 {
		return nil
	}
	return errors.New("the backup is written and can be restored, but for what is named above")
}
