package cli

import (
	"context"
	"errors"
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"cubby/internal/server"
)

func serveCommand() *cobra.Command {
	config := server.DefaultConfig()
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the server",
		Long: `Run the server. It needs root, and no configuration.

Each flag can also be a variable (--pool-size is CUBBY_POOL_SIZE) or a key of the
--config file. The admin key is CUBBY_API_KEY, or else is made on the first start.
On SIGTERM or Ctrl-C, running sandboxes are saved to disk for the next start.

With --database-url and --blob-url it is a node of a cluster, which also needs
CUBBY_SERVER_KEY. Its running sandboxes then move to other nodes as it stops.`,
		Example: `  sudo cubby serve
  sudo cubby serve --listen 0.0.0.0:8787 --pool-size 8`,
		RunE: withoutClient(func(c *invocation) error {
			if err := config.Load(c.Flags()); err != nil {
				return err
			}
			config.DataDir = c.dataDir()
			options := &slog.HandlerOptions{Level: config.LogLevel}
			var handler slog.Handler = slog.NewTextHandler(os.Stderr, options)
			if c.wantJSON() {
				handler = slog.NewJSONHandler(os.Stderr, options)
			}
			slog.SetDefault(slog.New(handler))
			return serve(c.ctx, config)
		}),
	}
	config.AddFlags(cmd.Flags())
	return cmd
}

func serve(ctx context.Context, config server.Config) error {
	for {
		running, err := server.Start(ctx, config)
		if err != nil {
			return err
		}
		slog.Info("listening; the console is at this URL, and `cubby env` prints the lines to export",
			"url", running.URL, "data", config.DataDir)
		select {
		case <-ctx.Done():
			slog.Info("saving the running sandboxes and stopping")
			return running.Close()
		case err := <-running.Failed():
			slog.Error("saving the running sandboxes and stopping", "error", err)
			return errors.Join(err, running.Close())
		case <-running.Evicted():
			slog.Error("the cluster has given this node up for dead; destroying its sandboxes, and joining afresh")
			// An evicted node cannot write to the database, so Close may fail. The node joins again regardless.
			if err := running.Close(); err != nil {
				slog.Debug("the node could not finish all its work", "error", err)
			}
			if ctx.Err() != nil {
				return nil
			}
			config.Listen = running.Listening
		}
	}
}
