package cli

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"cubby/internal/cli/doctor"
	"cubby/internal/server"
)

// hostCommands work only on a machine that can run sandboxes.
func hostCommands() []*cobra.Command {
	return []*cobra.Command{serveCommand(), backupCommand(), restoreCommand(), doctorCommand(), benchCommand()}
}

func startEmbedded(ctx context.Context, dataDir string) (url, key string, stop func(), err error) {
	// The terminal belongs to the user's command.
	slog.SetDefault(slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError})))
	embedded, err := server.StartEmbedded(ctx, dataDir)
	if err != nil {
		return "", "", nil, err
	}
	return embedded.URL, embedded.Key, func() {
		if err := embedded.Close(); err != nil {
			slog.Error("cannot remove the embedded server; the next one will", "error", err)
		}
	}, nil
}

func doctorCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "doctor",
		Short: "Say what this host lacks for running sandboxes, and how to mend it",
		RunE: withoutClient(func(c *invocation) error {
			findings := doctor.Examine(c.ctx, c.dataDir())
			if !c.wantJSON() {
				for _, finding := range findings {
					fmt.Fprintf(c.OutOrStdout(), "%-7s %-11s %s\n", finding.Status, finding.Check, finding.Detail)
				}
			} else if err := c.printJSON(findings); err != nil {
				return err
			}
			if slices.ContainsFunc(findings, doctor.Finding.IsFailure) {
				return exitCode(1)
			}
			return nil
		}),
	}
}
