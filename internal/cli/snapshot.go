package cli

import (
	"cmp"
	"context"
	"strings"

	"github.com/spf13/cobra"

	"cubby/internal/client"
	"cubby/internal/proto/rest"
)

func snapshotCommand() *cobra.Command {
	return group("snapshot", "Save sandboxes, to start from or roll back to",
		snapshotCreateCommand(), snapshotListCommand(),
		batchCommand("delete SNAPSHOT...", "Delete snapshots", "  cubby snapshot delete deps", (*client.Client).DeleteTemplate))
}

func snapshotCreateCommand() *cobra.Command {
	var name string
	var filesOnly bool
	cmd := &cobra.Command{
		Use: "create ID", Short: "Save a sandbox, which keeps running, and print the snapshot's id",
		Example: `  cubby snapshot create $id --name deps
  cubby sandbox create deps`,
		ValidArgsFunction: firstOnly(runningSandbox),
		RunE: withClient(func(c *invocation) error {
			request := rest.SnapshotRequest{Name: name, Memory: memoryUnless(filesOnly)}
			snapshot, err := c.api.CreateSnapshot(c.ctx, c.args[0], request)
			if err != nil {
				return err
			}
			if !filesOnly && !snapshot.Memory {
				noticeFilesOnly(c, c.args[0])
			}
			return c.show(snapshot, row(snapshot.SnapshotID))
		}),
	}
	cmd.Flags().StringVar(&name, "name", "", "NAME or NAME:TAG; one that is in use moves to the new snapshot")
	cmd.Flags().BoolVar(&filesOnly, "files-only", false, "keep files but no processes")
	return cmd
}

func snapshotListCommand() *cobra.Command {
	var sandboxID, name string
	list := func(api *client.Client, ctx context.Context) ([]rest.Snapshot, error) {
		return api.Snapshots(ctx, sandboxID, name)
	}
	header := row("ID", "NAMES", "SANDBOX", "CREATED", "RUNTIME", "HOLDS")
	cmd := &cobra.Command{
		Use: "list", Short: "List snapshots, newest first",
		Example: "  cubby snapshot list --sandbox $id",
		RunE: listing(list, header, func(s rest.Snapshot) []string {
			holds := "files"
			if s.Memory {
				holds = "files and memory"
			}
			return row(s.SnapshotID, cmp.Or(strings.Join(s.Names, ","), "-"),
				s.SandboxID, formatTime(s.CreatedAt), s.Runtime, holds)
		}),
	}
	cmd.Flags().StringVar(&sandboxID, "sandbox", "", "only those of this sandbox")
	cmd.Flags().StringVar(&name, "name", "", "only those with this name")
	completeFlag(cmd, "sandbox", anySandbox)
	return cmd
}
