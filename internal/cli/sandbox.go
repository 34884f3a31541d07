package cli

import (
	"cmp"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"cubby/internal/client"
	"cubby/internal/proto/rest"
	"cubby/internal/util/duration"
)

func sandboxCommand() *cobra.Command {
	return group("sandbox", "Create and use sandboxes",
		createCommand(), listCommand(), infoCommand(), execCommand(), shellCommand(), filesCommand(),
		logsCommand(), networkCommand(), setNetworkCommand(), timeoutCommand(),
		batchCommand("kill ID...", "Remove sandboxes with all their files", "  cubby sandbox kill $id", (*client.Client).Kill),
		pauseCommand(), resumeCommand(), forkCommand(), rollbackCommand(), diffCommand(), urlCommand(), portForwardCommand())
}

// attach returns the handle of a sandbox, and resumes the sandbox if it is paused. A running sandbox's timeout stays as it is.
func attach(c *invocation, id, user string) (*client.Sandbox, error) {
	info, err := c.api.Info(c.ctx, id)
	if err != nil {
		return nil, err
	}
	if info.State == rest.SandboxStatePaused {
		if _, err := c.api.Connect(c.ctx, id, rest.ConnectRequest{}); err != nil {
			return nil, err
		}
		c.notice("resumed the paused sandbox %s", id)
	}
	return c.api.Sandbox(info.SandboxID, info.EnvdAccessToken).As(user), nil
}

func userFlag(cmd *cobra.Command, user *string) {
	cmd.Flags().StringVarP(user, "user", "u", "", "act as this user (default: the template's)")
}

// showSandbox reports on a sandbox that a command has changed: the rows, or as JSON all about it.
func showSandbox(c *invocation, id string, rows ...[]string) error {
	if !c.wantJSON() {
		return c.show(nil, rows...)
	}
	info, err := c.api.Info(c.ctx, id)
	if client.IsNotFound(err) { // It has already expired.
		return c.printJSON(map[string]string{"sandboxID": id})
	} else if err != nil {
		return err
	}
	info.EnvdAccessToken = "" // Output ends up in logs.
	return c.printJSON(info)
}

func listCommand() *cobra.Command {
	var filter client.Filter
	var quiet bool
	cmd := &cobra.Command{
		Use: "list", Short: "List sandboxes, newest first",
		Example: `  cubby sandbox list --state paused --metadata team=search
  cubby sandbox list -q | xargs -r cubby sandbox kill`,
		RunE: withClient(func(c *invocation) error {
			sandboxes, err := c.api.List(c.ctx, filter)
			if err != nil {
				return err
			}
			if quiet {
				return c.showNames(convert(sandboxes, func(s rest.SandboxDetail) string { return s.SandboxID }))
			}
			header := row("ID", "TEMPLATE", "STATE", "CPUS", "MEMORY", "RUNTIME", "STARTED", "ENDS", "METADATA")
			return showTable(c, sandboxes, header, func(s rest.SandboxDetail) []string {
				return row(s.SandboxID, cmp.Or(s.Alias, s.TemplateID), string(s.State), strconv.Itoa(s.CPUCount),
					formatMB(s.MemoryMB), s.Runtime, formatTime(s.StartedAt), formatEnd(s), formatPairs(s.Metadata))
			})
		}),
	}
	cmd.Flags().StringVar((*string)(&filter.State), "state", "", "only those that are running, or paused")
	cmd.Flags().StringVarP(&filter.Template, "template", "t", "", "only those of this template")
	cmd.Flags().VarP((*pairs)(&filter.Metadata), "metadata", "m", "only those with this label (repeatable)")
	cmd.Flags().BoolVarP(&quiet, "quiet", "q", false, "print only ids")
	completeFlag(cmd, "state", oneOf("running", "paused"))
	return cmd
}

func formatEnd(s rest.SandboxDetail) string {
	if s.State == rest.SandboxStatePaused {
		return "-"
	}
	return "in " + max(time.Until(s.EndAt), 0).Round(time.Second).String()
}

func infoCommand() *cobra.Command {
	return &cobra.Command{
		Use: "info ID", Short: "Describe a sandbox, without waking it",
		Example: "  cubby sandbox info $id --json | jq -r .state",
		RunE: withClient(func(c *invocation) error {
			s, err := c.api.Info(c.ctx, c.args[0])
			if err != nil {
				return err
			}
			s.EnvdAccessToken = "" // Output ends up in logs.
			state := string(s.State)
			if s.State == rest.SandboxStatePaused && s.PauseMode == rest.SandboxDetailPauseModeFilesystem {
				state += " (files only)"
			}
			runtime := s.Runtime
			if s.Emulated {
				runtime += " (emulated: no hardware boundary)"
			}
			idleTimeout := "-"
			if s.IdleTimeoutMs > 0 {
				idleTimeout = (time.Duration(s.IdleTimeoutMs) * time.Millisecond).String()
			}
			return c.show(s,
				row("ID", s.SandboxID), row("Template", cmp.Or(s.Alias, s.TemplateID)), row("State", state),
				row("Started", formatTime(s.StartedAt)), row("Ends", formatEnd(s)),
				row("At its end", string(s.Lifecycle.OnTimeout)), row("Auto-resume", strconv.FormatBool(s.Lifecycle.AutoResume)),
				row("Idle timeout", idleTimeout),
				row("CPUs", strconv.Itoa(s.CPUCount)), row("Memory", formatMB(s.MemoryMB)), row("Disk", formatMB(s.DiskSizeMB)),
				row("Runtime", runtime), row("Node", cmp.Or(s.Node, "-")), row("Metadata", cmp.Or(formatPairs(s.Metadata), "-")))
		}),
	}
}

func timeoutCommand() *cobra.Command {
	return &cobra.Command{
		Use: "timeout ID DURATION", Short: "Set how long a sandbox lives, counted from now",
		Example:           "  cubby sandbox timeout $id 2h",
		ValidArgsFunction: firstOnly(runningSandbox),
		RunE: withClient(func(c *invocation) error {
			life, err := duration.Parse(c.args[1])
			if err != nil {
				return err
			}
			if err := c.api.SetTimeout(c.ctx, c.args[0], life); err != nil {
				return err
			}
			rounded := time.Duration(client.Seconds(life)) * time.Second
			return showSandbox(c, c.args[0], row(fmt.Sprintf("%s ends in %v", c.args[0], rounded)))
		}),
	}
}
