package cli

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"cubby/internal/client"
	"cubby/internal/proto/rest"
	"cubby/internal/util/wait"
)

const logsPoll = 500 * time.Millisecond

func logsCommand() *cobra.Command {
	var follow bool
	cmd := &cobra.Command{
		Use: "logs ID", Short: "Show what has happened to a sandbox",
		Long: `Show what has happened to a sandbox, also for a day after it has ended. This is
not its commands' output. With --follow, --json prints one entry a line.`,
		Example:           "  cubby sandbox logs -f $id",
		ValidArgsFunction: inOrder(anySandbox),
		RunE: withClient(func(cmd *cobra.Command, api *client.Client, args []string) error {
			log := &logReader{api: api, id: args[0]}
			if follow {
				return followLog(cmd, log)
			}
			entries, err := log.unread(cmd)
			if err != nil {
				return err
			}
			return show(cmd, entries, convert(entries, logRow)...)
		}),
	}
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "keep printing until the sandbox ends")
	return cmd
}

func logRow(entry rest.LogEntry) []string {
	return row(formatTime(entry.Timestamp), fmt.Sprintf("%-5s", entry.Level),
		strings.TrimSpace(entry.Message+" "+formatPairs(entry.Fields)))
}

func followLog(cmd *cobra.Command, log *logReader) error {
	for {
		// Checking for the end first ensures that the last entries are read.
		_, err := log.api.Info(cmd.Context(), log.id)
		ended := client.IsNotFound(err)
		entries, err := log.unread(cmd)
		if err != nil {
			return err
		}
		for _, entry := range entries {
			if err := printLogLine(cmd, entry); err != nil {
				return err
			}
		}
		if ended {
			return nil
		}
		if err := wait.For(cmd.Context(), logsPoll); err != nil {
			return err
		}
	}
}

func printLogLine(cmd *cobra.Command, entry rest.LogEntry) error {
	if wantJSON(cmd) {
		return printJSONLine(cmd, entry)
	}
	return show(cmd, nil, logRow(entry))
}

// logReader pages by time. Pages overlap in their first millisecond, so seen counts the entries already read from it.
type logReader struct {
	api   *client.Client
	id    string
	since time.Time
	seen  int
}

func (r *logReader) unread(cmd *cobra.Command) ([]rest.LogEntry, error) {
	entries := []rest.LogEntry{}
	for {
		page, err := r.api.Logs(cmd.Context(), r.id, r.since)
		if err != nil || len(page) <= r.seen {
			return entries, err
		}
		for _, entry := range page[r.seen:] {
			if entry.Timestamp.UnixMilli() != r.since.UnixMilli() {
				r.since, r.seen = entry.Timestamp, 0
			}
			r.seen++
			entries = append(entries, entry)
		}
	}
}
