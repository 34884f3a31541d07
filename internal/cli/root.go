// Package cli is the cubby command. Each area's commands live in one file, or a
// few, and reach the server only through package client.
package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"cubby/internal/client"
	"cubby/internal/proto/local"
)

// Main runs the command that os.Args names, and returns the exit code.
func Main() int {
	ctx := watchSignals(context.Background())
	cmd, err := rootCommand().ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if code, ok := errors.AsType[exitCode](err); ok {
		return int(code)
	}
	signal, signaled := errors.AsType[interrupted](context.Cause(ctx))
	if signaled && (errors.Is(err, context.Canceled) || errors.Is(err, signal)) {
		return 128 + int(signal)
	}
	if write, ok := errors.AsType[*fs.PathError](err); ok && errors.Is(write, syscall.EPIPE) {
		return 128 + int(syscall.SIGPIPE)
	}
	printError(cmd, err)
	if _, ok := cmd.Annotations[passesExitCode]; ok {
		return failureExitCode
	}
	return 1
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "cubby",
		Short: "Fast, isolated, disposable Linux sandboxes on your own machines",
		Long: `Fast, isolated, disposable Linux sandboxes on your own machines.

Commands use the server that CUBBY_URL and CUBBY_API_KEY name, or else that of
"cubby login", or else the one that runs on this machine. Durations are like
90s, 5m or plain milliseconds.`,
		Example: `  sudo cubby serve
  eval "$(sudo cubby env)"
  cubby run -- python -c 'print(6 * 7)'`,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.PersistentFlags().Bool("json", false, "print JSON")
	root.PersistentFlags().String("data-dir", "",
		"the server's data directory (default $"+local.DataDirVariable+" or "+local.DefaultDataDir+")")
	root.PersistentFlags().String("project", "",
		"act in this project, with an operator's key (default $"+client.ProjectVariable+" or the key's own)")
	completeFlag(root, "project", anyProject)
	root.SetFlagErrorFunc(usageError)
	root.AddCommand(
		runCommand(), sandboxCommand(), taskCommand(), snapshotCommand(), volumeCommand(), secretCommand(), templateCommand(),
		runtimeCommand(), poolCommand(), nodeCommand(), envCommand(), keyCommand(), profileCommand(), escalationCommand(),
		projectCommand(), usageCommand(), auditCommand(), verifyCommand(), loginCommand(), logoutCommand(), mcpCommand(),
		versionCommand())
	for _, command := range hostCommands() {
		command.PersistentPreRunE = refuseProject
		root.AddCommand(command)
	}
	return root
}

func refuseProject(cmd *cobra.Command, _ []string) error {
	if cmd.Flag("project").Changed {
		return usageError(cmd, errors.New("this is about the whole server, so it takes no --project"))
	}
	return nil
}

// group is a command that only holds others.
func group(name, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use: name, Short: short, SuggestionsMinimumDistance: 2,
		// Without this, cobra responds to a mistyped command with help and success.
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return cmd.Help()
			}
			if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
				return fmt.Errorf("unknown command %q: did you mean `%s %s`?", args[0], cmd.CommandPath(), near[0])
			}
			return usageError(cmd, fmt.Errorf("unknown command %q", args[0]))
		},
	}
	cmd.AddCommand(commands...)
	return cmd
}

// unlimited, as the maximum of arguments, allows any number.
const unlimited = -1

// arguments checks how many arguments a command got, and that none is empty.
func arguments(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least {
			return usageError(cmd, errors.New("an argument is missing"))
		}
		if most != unlimited && len(args) > most {
			return usageError(cmd, fmt.Errorf("unexpected argument %q", args[most]))
		}
		for i, arg := range args {
			if arg == "" {
				return usageError(cmd, fmt.Errorf("argument %d is empty", i+1))
			}
		}
		return nil
	}
}

func dataDir(cmd *cobra.Command) string { return client.DataDir(cmd.Flag("data-dir").Value.String()) }

func wantJSON(cmd *cobra.Command) bool { return cmd.Flag("json").Value.String() == "true" }

func selectedProject(cmd *cobra.Command) string {
	return cmp.Or(cmd.Flag("project").Value.String(), strings.TrimSpace(os.Getenv(client.ProjectVariable)))
}

func discover(cmd *cobra.Command) (*client.Client, error) {
	api, err := client.Discover(cmd.Flag("data-dir").Value.String())
	if err != nil {
		return nil, err
	}
	return api.In(selectedProject(cmd)), nil
}

// withClient makes a command's RunE from a function that needs the server.
func withClient(run func(cmd *cobra.Command, api *client.Client, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		api, err := discover(cmd)
		if err != nil {
			return err
		}
		defer api.Close()
		return run(cmd, api, args)
	}
}
