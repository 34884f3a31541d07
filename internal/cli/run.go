package cli

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/spf13/cobra"

	"cubby/internal/client"
)

const (
	workspace = "/workspace"
	// cleanUpTimeout bounds each step that must happen even after a Ctrl-C.
	cleanUpTimeout = 30 * time.Second
)

type runFlags struct {
	spec    sandboxFlags
	command commandFlags
	files   runFiles
}

// runOutcome is what --json prints of a run.
type runOutcome struct {
	SandboxID string `json:"sandboxID"`
	outcome
	Fetched []copied `json:"fetched"`
}

func runCommand() *cobra.Command {
	r := &runFlags{command: commandFlags{dir: workspace}}
	cmd := &cobra.Command{
		Use: "run [flags] [--] PROGRAM [ARG...]", Short: "Run one command in a fresh sandbox",
		Long: `Run one command in /workspace of a fresh sandbox, which is removed afterwards.
With no server running, one is started for the run (that needs root).

A path beneath the current folder is the same on both sides; any other goes by
its last name. --get fetches only after success. After a failure, a local file of
that name is moved to NAME.previous, unless it is an input too.

` + commandHelp,
		Example: `  cubby run --put report.py --put input.csv --get report.json -- python report.py
  cubby run --put . --get dist --memory 4G -c 'npm test && npm run build'`,
		Args: cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, argv []string) error {
			command, err := r.command.command(cmd, argv)
			if err != nil {
				return err
			}
			if err := r.files.plan(); err != nil {
				return err
			}
			defer r.files.setAsideUnfetched(cmd)
			if err := r.files.checkInputs(); err != nil {
				return err
			}
			api, stop, err := findOrStartServer(cmd)
			if err != nil {
				return err
			}
			defer stop()
			return r.run(cmd, api, command, argv)
		},
	}
	r.spec.declare(cmd)
	r.command.declare(cmd)
	r.files.declare(cmd)
	return cmd
}

func findOrStartServer(cmd *cobra.Command) (api *client.Client, stop func(), err error) {
	api, err = discover(cmd)
	if !errors.Is(err, client.ErrNoServer) || selectedProject(cmd) != "" {
		return api, func() { api.Close() }, err
	}
	// The server must outlast a Ctrl-C, to remove the sandbox.
	url, key, stopServer, err := startEmbedded(context.WithoutCancel(cmd.Context()), dataDir(cmd))
	if err != nil {
		return nil, nil, err
	}
	if api, err = client.New(url, key); err != nil {
		stopServer()
		return nil, nil, err
	}
	return api, func() { api.Close(); stopServer() }, nil
}

func (r *runFlags) run(cmd *cobra.Command, api *client.Client, command client.Command, argv []string) error {
	sandbox, err := createWhenBuilt(cmd, api, r.spec.request())
	if err != nil {
		return err
	}
	defer remove(cmd, api, sandbox.ID)
	defer keepAlive(cmd.Context(), api, sandbox.ID)()
	sandbox = sandbox.As(r.command.user)
	// Not every template has the folder.
	if err := sandbox.MakeDir(cmd.Context(), workspace); err != nil && client.Status(err) != http.StatusConflict {
		return err
	}
	if err := r.files.put(cmd, sandbox); err != nil {
		return err
	}
	result := runOutcome{SandboxID: sandbox.ID, Fetched: []copied{}}
	if result.outcome, err = r.command.execute(cmd, sandbox, command, argv); err != nil {
		return err
	}
	if result.ExitCode == 0 {
		result.Fetched, err = r.files.get(cmd, sandbox)
	}
	return cmp.Or(show(cmd, result), err, result.err())
}

func remove(cmd *cobra.Command, api *client.Client, id string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(cmd.Context()), cleanUpTimeout)
	defer cancel()
	if err := api.Kill(ctx, id); err != nil && !client.IsNotFound(err) {
		notice(cmd, "the sandbox %s was not removed, but ends by itself within minutes: %v", id, err)
	}
}
