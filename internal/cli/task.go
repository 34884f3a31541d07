package cli

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"cubby/internal/client"
	"cubby/internal/client/transfer"
	"cubby/internal/proto/rest"
)

func taskIDs(statuses ...string) cobra.CompletionFunc {
	return fromServer(func(ctx context.Context, api *client.Client) (candidates []string, err error) {
		tasks, err := api.Tasks(ctx, "", statuses...)
		for _, task := range tasks {
			candidates = append(candidates, sanitize(task.ID, "")+"\t"+sanitize(summarize(task.Command), ""))
		}
		return candidates, err
	})
}

func taskCommand() *cobra.Command {
	return group("task", "Run commands that outlast their caller and the server",
		taskRunCommand(), taskListCommand(), taskLogsCommand(), taskGetCommand(), taskCancelCommand(),
		batchCommand("delete ID...", "Delete tasks that have ended, with their output and artifacts",
			"  cubby task delete $id", (*client.Client).DeleteTask),
		batchCommand("end-session NAME...", "End sessions, and destroy their sandboxes",
			"  cubby task end-session review-42", (*client.Client).EndTaskSession))
}

func summarize(command string) string {
	text := []rune(strings.Join(strings.Fields(command), " "))
	if len(text) > 50 {
		return string(text[:49]) + "…"
	}
	return string(text)
}

func taskListCommand() *cobra.Command {
	var statuses []string
	var session string
	list := func(api *client.Client, ctx context.Context) ([]rest.Task, error) {
		return api.Tasks(ctx, session, statuses...)
	}
	header := row("ID", "STATUS", "CREATED", "SESSION", "COMMAND")
	cmd := &cobra.Command{
		Use: "list", Short: "List tasks, newest first",
		Example: "  cubby task list --status queued,running",
		RunE: listing(list, header, func(task rest.Task) []string {
			return row(task.ID, string(task.Status), formatTime(task.CreatedAt),
				cmp.Or(task.Session, "-"), summarize(task.Command))
		}),
	}
	cmd.Flags().StringSliceVar(&statuses, "status", nil,
		"only those that are queued, running, succeeded, failed, cancelled or timed_out")
	cmd.Flags().StringVar(&session, "session", "", "only those of the session with this `name`")
	return cmd
}

func taskLogsCommand() *cobra.Command {
	var options client.TaskEventOptions
	cmd := &cobra.Command{
		Use: "logs ID", Short: "Print a task's output",
		Long:    "Print a task's output, each stream to its own. With --json, print each event on a line.",
		Example: "  cubby task logs -f $id",
		RunE: withClient(func(c *invocation) error {
			if c.wantJSON() {
				printEvent := func(event rest.TaskEvent) error { return c.printJSONLine(event) }
				return c.api.TaskEvents(c.ctx, c.args[0], options, printEvent)
			}
			return printTaskOutput(c, c.args[0], options)
		}),
	}
	cmd.Flags().BoolVarP(&options.Follow, "follow", "f", false, "go on until the task ends, also across restarts of the server")
	cmd.Flags().Int64Var(&options.After, "after", 0, "start after the event with this `id`")
	return cmd
}

func printTaskOutput(c *invocation, id string, options client.TaskEventOptions) error {
	options.Lost = func(cause error) { c.notice("%s", connectionNotice(cause)) }
	return c.api.TaskEvents(c.ctx, id, options, func(event rest.TaskEvent) error {
		if event.Status == rest.TaskStatusQueued && event.Error != nil {
			c.notice("attempt %d follows, since %s", event.Attempt, event.Error.Message)
		}
		data, err := client.OutputOf(event)
		if err != nil || len(data) == 0 {
			return err
		}
		w := c.OutOrStdout()
		if event.Type == rest.TaskEventTypeStderr {
			w = c.ErrOrStderr()
		}
		_, err = w.Write(data)
		return err
	})
}

func taskGetCommand() *cobra.Command {
	var dir string
	cmd := &cobra.Command{
		Use: "get ID", Aliases: []string{"info"}, Short: "Show a task, and download its artifacts",
		Example: "  cubby task get $id --output results",
		RunE: withClient(func(c *invocation) error {
			task, err := c.api.Task(c.ctx, c.args[0])
			if err == nil && dir != "" {
				if !client.IsFinal(task.Status) {
					return fmt.Errorf("task %s is %s, and has artifacts only once it has ended", task.ID, task.Status)
				}
				err = transfer.GetArtifacts(c.ctx, c.api, task, dir)
			}
			if err != nil {
				return err
			}
			return c.show(task, taskRows(task)...)
		}),
	}
	cmd.Flags().StringVarP(&dir, "output", "o", "", "save the artifacts beneath this `directory`")
	return cmd
}

func taskRows(task rest.Task) (rows [][]string) {
	add := func(name, value string) {
		if value != "" {
			rows = append(rows, row(name, value))
		}
	}
	addTime := func(name string, at *time.Time) {
		if at != nil {
			add(name, formatTime(*at))
		}
	}
	add("ID", task.ID)
	add("Status", string(task.Status))
	add("Waiting for", task.WaitingFor)
	if task.Error != nil {
		add("Reason", task.Error.Message)
	}
	if task.ExitCode != nil {
		add("Exit code", strconv.Itoa(*task.ExitCode))
	}
	add("Command", task.Command)
	add("Owner", task.Owner)
	add("Session", task.Session)
	add("Metadata", formatPairs(task.Metadata))
	add("Sandbox", task.SandboxID)
	add("Attempt", fmt.Sprintf("%d of %d", task.Attempt, task.Retries+1))
	addTime("Created", &task.CreatedAt)
	addTime("Started", task.StartedAt)
	addTime("Ended", task.EndedAt)
	addTime("Deadline", &task.Deadline)
	addTime("Kept until", task.ExpiresAt)
	add("Output", formatBytes(task.OutputBytes))
	for _, artifact := range task.Artifacts {
		add("Artifact", artifact.Path+" ("+formatBytes(artifact.SizeBytes)+")")
	}
	if hook := task.Webhook; hook != nil {
		add("Webhook", strings.TrimSuffix(string(hook.Status)+": "+hook.LastError, ": "))
	}
	return rows
}

func taskCancelCommand() *cobra.Command {
	return &cobra.Command{
		Use: "cancel ID...", Short: "Cancel tasks, and keep what they have written",
		Example:           "  cubby task cancel $id",
		ValidArgsFunction: taskIDs("queued", "running"),
		RunE: forEachArgument(func(c *invocation, id string) error {
			task, err := c.api.CancelTask(c.ctx, id)
			switch {
			case err != nil || task.Status == rest.TaskStatusCancelled:
			case client.IsFinal(task.Status):
				c.notice("task %s had ended already: %s", id, task.Status)
			default:
				c.notice("task %s is still being stopped", id)
			}
			return err
		}),
	}
}
