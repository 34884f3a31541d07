package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"cubby/internal/client"
)

const controlC = 0x03

func shellCommand() *cobra.Command {
	var user string
	command := client.InteractiveShell()
	// Not our own TERM: the sandbox may have no description of that terminal.
	command.Env = map[string]string{"TERM": "xterm-256color", "LANG": "C.UTF-8"}
	cmd := &cobra.Command{
		Use: "shell ID", Short: "Open a terminal in a sandbox",
		Long: `Open a terminal in a sandbox, which stays alive while you are attached. The exit
code is the shell's. If the connection breaks, the terminal attaches again.`,
		Example:     "  cubby sandbox shell $(cubby sandbox create)",
		Annotations: map[string]string{passesExitCode: ""},
		RunE: withClient(func(c *invocation) error {
			if c.wantJSON() || !isTerminal(os.Stdin) {
				return errors.New("shell needs a terminal and prints no JSON: in a script, use `cubby sandbox exec`")
			}
			sandbox, err := attach(c, c.args[0], user)
			if err != nil {
				return err
			}
			defer keepAlive(c.ctx, c.api, sandbox.ID)()
			exit, err := runTerminal(c.ctx, sandbox, command)
			return cmp.Or(err, outcome{ExitCode: exit.Code}.err())
		}),
	}
	userFlag(cmd, &user)
	cmd.Flags().StringVarP(&command.Dir, "cwd", "w", "", "the working directory (default: the template's)")
	envFlag(cmd, &command.Env)
	return cmd
}

func terminalSize() (columns, rows int) {
	columns, rows, _ = term.GetSize(int(os.Stdin.Fd())) // Zero where it is unknown.
	return cmp.Or(columns, 80), cmp.Or(rows, 24)
}

func runTerminal(ctx context.Context, sandbox *client.Sandbox, command client.Command) (client.Exit, error) {
	ctx, leave := context.WithCancelCause(ctx)
	defer leave(nil)
	resized := make(chan os.Signal, 1)
	signal.Notify(resized, syscall.SIGWINCH)
	defer signal.Stop(resized)
	saved, err := term.MakeRaw(int(os.Stdin.Fd()))
	if err != nil {
		return client.Exit{}, err
	}
	defer func() { _ = term.Restore(int(os.Stdin.Fd()), saved) }()
	columns, rows := terminalSize()
	terminal, err := sandbox.OpenTerminal(ctx, command, columns, rows)
	if err != nil {
		return client.Exit{}, err
	}

	// Keys and sizes that cannot be sent are dropped: Wait reports the cause.
	var detached atomic.Bool
	go func() {
		keys := make([]byte, 32<<10)
		for ctx.Err() == nil {
			n, err := os.Stdin.Read(keys)
			switch {
			case err != nil:
				leave(exitCode(128 + syscall.SIGHUP))
			case !detached.Load():
				_ = terminal.Type(ctx, keys[:n])
			case n > 0 && keys[0] == controlC:
				leave(exitCode(128 + syscall.SIGINT))
			}
		}
	}()
	resize := func() {
		columns, rows := terminalSize()
		_ = terminal.Resize(ctx, columns, rows)
	}
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-resized:
				resize()
			}
		}
	}()
	exit, err := terminal.Wait(ctx, os.Stdout, func(cause error) {
		detached.Store(cause != nil)
		if cause == nil {
			resize()
		}
		fmt.Fprintf(os.Stderr, "\r\ncubby: %s\r\n", sanitize(connectionNotice(cause), ""))
	})
	if err != nil && !detached.Load() {
		last, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTimeout)
		defer cancel()
		_ = terminal.Kill(last) // Nobody could attach to it again.
	}
	if err != nil {
		return exit, cmp.Or(context.Cause(ctx), err)
	}
	return exit, nil
}
