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

A path beneath the current directory is the same on both sides; any other goes by
its last name. --get fetches only after success. After a failure, a local file of
that name is moved to NAME.previous, unless it is an input too.

` + commandHelp,
		Example: `  cubby run --put report.py --put input.csv --get report.json -- python report.py
  cubby run --put . --get dist --memory 4G -c 'npm test && npm run build'`,
		Args: cobra.ArbitraryArgs,
		RunE: withoutClient(func(c *invocation) error {
			command, err := r.command.command(c)
			if err != nil {
				return err
			}
			if err := r.files.plan(); err != nil {
				return err
			}
			defer r.files.setAsideUnfetched(c)
			if err := r.files.checkInputs(); err != nil {
				return err
			}
			stop, err := findOrStartServer(c)
			if err != nil {
				return err
			}
			defer stop()
			return r.run(c, command)
		}),
	}
	r.spec.declare(cmd)
	r.command.declare(cmd)
	r.files.declare(cmd)
	return cmd
}

// findOrStartServer sets c.api. stop ends the server, if one had to be started.
func findOrStartServer(c *invocation) (stop func(), err error) {
	c.api, err = discover(c.Command)
	if !errors.Is(err, client.ErrNoServer) || selectedProject(c.Command) != "" {
		return func() {}, err
	}
	// The server must outlast a Ctrl-C, to remove the sandbox.
	url, key, stopServer, err := startEmbedded(context.WithoutCancel(c.ctx), c.dataDir())
	if err != nil {
		return nil, err
	}
	if c.api, err = client.New(url, key); err != nil {
		stopServer()
		return nil, err
	}
	return func() { c.api.Close(); stopServer() }, nil
}

func (r *runFlags) run(c *invocation, command client.Command) error {
	sandbox, err := createWhenBuilt(c, r.spec.request())
	if err != nil {
		return err
	}
	defer remove(c, sandbox.ID)
	defer keepAlive(c.ctx, c.api, sandbox.ID)()
	sandbox = sandbox.As(r.command.user)
	// Not every template has the directory.
	if err := sandbox.MakeDir(c.ctx, workspace); err != nil && client.Status(err) != http.StatusConflict {
		return err
	}
	if err := r.files.put(c, sandbox); err != nil {
		return err
	}
	result := runOutcome{SandboxID: sandbox.ID, Fetched: []copied{}}
	if result.outcome, err = r.command.execute(c, sandbox, command); err != nil {
		return err
	}
	if result.ExitCode == 0 {
		result.Fetched, err = r.files.get(c, sandbox)
	}
	return cmp.Or(c.show(result), err, result.err())
}

func remove(c *invocation, id string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(c.ctx), cleanUpTimeout)
	defer cancel()
	if err := c.api.Kill(ctx, id); err != nil && !client.IsNotFound(err) {
		c.notice("the sandbox %s was not removed, but ends by itself within minutes: %v", id, err)
	}
}
