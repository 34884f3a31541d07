package cli

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"cubby/internal/client"
	"cubby/internal/proto/rest"
)

func pauseCommand() *cobra.Command {
	var filesOnly bool
	cmd := &cobra.Command{
		Use: "pause ID...", Short: "Save sandboxes to disk, with their memory where that can be saved, and stop them",
		Example:           "  cubby sandbox pause $id",
		ValidArgsFunction: runningSandbox,
		RunE: forEachArgument(func(c *invocation, id string) error {
			request := rest.PauseRequest{Memory: memoryUnless(filesOnly)}
			if err := c.api.Pause(c.ctx, id, request); err != nil || filesOnly {
				return err
			}
			info, err := c.api.Info(c.ctx, id)
			if err == nil && info.PauseMode == rest.SandboxDetailPauseModeFilesystem {
				noticeFilesOnly(c, id)
			}
			return nil
		}),
	}
	cmd.Flags().BoolVar(&filesOnly, "files-only", false, "keep files but no processes; it resumes with a fresh boot")
	return cmd
}

func noticeFilesOnly(c *invocation, id string) {
	c.notice("saved the files of %s, and not its processes: `cubby sandbox logs %[1]s` says why", id)
}

func resumeCommand() *cobra.Command {
	var filesOnly bool
	var life lifetime
	cmd := &cobra.Command{
		Use: "resume ID...", Short: "Continue paused sandboxes",
		Example:           "  cubby sandbox resume $id --timeout 1h",
		ValidArgsFunction: pausedSandbox,
		RunE: forEachArgument(func(c *invocation, id string) error {
			request := rest.ConnectRequest{Timeout: life.seconds, Memory: memoryUnless(filesOnly)}
			_, err := c.api.Resume(c.ctx, id, request)
			return err
		}),
	}
	cmd.Flags().BoolVar(&filesOnly, "files-only", false, "boot afresh from its files, and drop its processes")
	cmd.Flags().Var(&life, "timeout", "how long it then lives (default 5m)")
	return cmd
}

func forkCommand() *cobra.Command {
	copies := count(1)
	var life lifetime
	cmd := &cobra.Command{
		Use: "fork ID", Short: "Start copies of a sandbox, with its memory, and print their ids",
		Example:           "  cubby sandbox fork $id -n 10",
		ValidArgsFunction: firstOnly(runningSandbox),
		RunE: withClient(func(c *invocation) error {
			results, err := c.api.Fork(c.ctx, c.args[0], rest.ForkRequest{Count: new(int(copies)), Timeout: life.seconds})
			if err != nil {
				return err
			}
			var ids []string
			var failures []error
			for i, result := range results {
				if result.Sandbox != nil {
					ids = append(ids, result.Sandbox.SandboxID)
				} else if result.Error != nil {
					failures = append(failures, fmt.Errorf("copy %d of %d failed: %s", i+1, len(results), result.Error.Message))
				}
			}
			return errors.Join(append(failures, c.showNames(ids))...)
		}),
	}
	cmd.Flags().VarP(&copies, "count", "n", "how many copies, up to 100")
	cmd.Flags().Var(&life, "timeout", "how long each lives (default 5m)")
	return cmd
}

func rollbackCommand() *cobra.Command {
	return &cobra.Command{
		Use: "rollback ID SNAPSHOT", Short: "Return a sandbox to a snapshot, under the same id",
		Example: `  cubby snapshot create $id --name before
  cubby sandbox rollback $id before`,
		RunE: withClient(func(c *invocation) error {
			if _, err := c.api.Rollback(c.ctx, c.args[0], c.args[1]); err != nil {
				return err
			}
			return showSandbox(c, c.args[0], row(c.args[0]))
		}),
	}
}

func diffCommand() *cobra.Command {
	var options client.DiffOptions
	cmd := &cobra.Command{
		Use: "diff ID [PATH]", Short: "List the files that a sandbox has added, changed and removed",
		Example: `  cubby sandbox diff $id
  cubby sandbox diff $id /workspace --since before --patch > changes.patch`,
		RunE: withClient(func(c *invocation) error {
			options.Path = c.argumentOr(1, "")
			diff, err := c.api.Diff(c.ctx, c.args[0], options)
			if err != nil {
				return err
			}
			if diff.Truncated {
				defer c.notice("this is not all: name a PATH to narrow it")
			}
			if options.Patch && !c.wantJSON() {
				if isTerminal(os.Stdout) { // In a file it must stay exact, to apply.
					diff.Patch = sanitize(diff.Patch, "\n\t")
				}
				_, err := io.WriteString(c.OutOrStdout(), diff.Patch)
				return err
			}
			rows := convert(diff.Changes, func(f rest.FileChange) []string { return row(string(f.Kind), f.Type, f.Path) })
			return c.show(diff, rows...)
		}),
	}
	cmd.Flags().StringVar(&options.Since, "since", "", "compare with this snapshot (default: the sandbox's template)")
	cmd.Flags().BoolVar(&options.Patch, "patch", false, "print a unified patch of the text files instead")
	completeFlag(cmd, "since", anySnapshot)
	return cmd
}
