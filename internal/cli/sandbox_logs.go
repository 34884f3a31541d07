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
		Example: "  cubby sandbox logs -f $id",
		RunE: withClient(func(c *invocation) error {
			log := &logReader{id: c.args[0]}
			if follow {
				return followLog(c, log)
			}
			entries, err := log.unread(c)
			if err != nil {
				return err
			}
			return c.show(entries, convert(entries, logRow)...)
		}),
	}
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "keep printing until the sandbox ends")
	return cmd
}

func logRow(entry rest.LogEntry) []string {
	return row(formatTime(entry.Timestamp), fmt.Sprintf("%-5s", entry.Level),
		strings.TrimSpace(entry.Message+" "+formatPairs(entry.Fields)))
}

func followLog(c *invocation, log *logReader) error {
	for {
		// Checking for the end first ensures that the last entries are read.
		_, err := c.api.Info(c.ctx, log.id)
		ended := client.IsNotFound(err)
		entries, err := log.unread(c)
		if err != nil {
			return err
		}
		for _, entry := range entries {
			if err := printLogLine(c, entry); err != nil {
				return err
			}
		}
		if ended {
			return nil
		}
		if err := wait.For(c.ctx, logsPoll); err != nil {
			return err
		}
	}
}

func printLogLine(c *invocation, entry rest.LogEntry) error {
	if c.wantJSON() {
		return c.printJSONLine(entry)
	}
	return c.show(nil, logRow(entry))
}

// logReader pages by time. Pages overlap in their first millisecond, so seen counts the entries already read from it.
type logReader struct {
	id    string
	since time.Time
	seen  int
}

func (r *logReader) unread(c *invocation) ([]rest.LogEntry, error) {
	entries := []rest.LogEntry{}
	for {
		page, err := c.api.Logs(c.ctx, r.id, r.since)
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
