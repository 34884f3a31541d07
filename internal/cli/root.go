// Package cli is the cubby command. Each area's commands live in one file, or a
// few, and reach the server only through package client.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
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
	printError(&invocation{Command: cmd}, err)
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
	setDefaults(root)
	return root
}

// setDefaults gives each command beneath parent the usual alias of its verb. It also makes the command check and complete
// the arguments that its usage line names, unless it has its own way.
func setDefaults(parent *cobra.Command) {
	for _, cmd := range parent.Commands() {
		switch cmd.Name() {
		case "list":
			cmd.Aliases = []string{"ls"}
		case "delete", "kill":
			cmd.Aliases = []string{"rm"}
		}
		if cmd.Args == nil {
			cmd.Args = argumentsOf(cmd.Use)
		}
		if cmd.ValidArgsFunction == nil {
			cmd.ValidArgsFunction = completeArguments
		}
		setDefaults(cmd)
	}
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
		Use: name, Short: short, Args: cobra.ArbitraryArgs, SuggestionsMinimumDistance: 2,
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

// argumentsOf checks a command's arguments against a usage line such as "put ID LOCAL [REMOTE]" or "kill ID...", and
// that none is empty.
func argumentsOf(use string) cobra.PositionalArgs {
	names := strings.Fields(use)[1:]
	isOptional := func(name string) bool { return strings.HasPrefix(name, "[") && strings.HasSuffix(name, "]") }
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < len(names) && !isOptional(names[len(args)]) {
			return usageError(cmd, errors.New("an argument is missing"))
		}
		if len(args) > len(names) && !strings.Contains(use, "...") {
			return usageError(cmd, fmt.Errorf("unexpected argument %q", args[len(names)]))
		}
		for i, arg := range args {
			if arg == "" {
				return usageError(cmd, fmt.Errorf("argument %d is empty", i+1))
			}
		}
		return nil
	}
}
