package cli

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"cubby/internal/client"
	"cubby/internal/proto/rest"
)

// completionTimeout keeps a silent server from freezing the user's shell.
const completionTimeout = 5 * time.Second

// fromServer completes a word with what list finds. Each candidate is a word, a tab and a description.
func fromServer(list func(context.Context, *client.Client) ([]string, error)) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		api, err := discover(cmd)
		if err != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		candidates, _ := list(ctx, api) // A failure offers nothing.
		return slices.DeleteFunc(candidates, func(candidate string) bool {
			word, _, _ := strings.Cut(candidate, "\t")
			return !strings.HasPrefix(word, prefix) || slices.Contains(args, word)
		}), cobra.ShellCompDirectiveNoFileComp
	}
}

// fromList is fromServer with one candidate for each item of a list.
func fromList[T any](list listFunc[T], candidate func(T) string) cobra.CompletionFunc {
	return fromServer(func(ctx context.Context, api *client.Client) ([]string, error) {
		items, err := list(api, ctx)
		return convert(items, candidate), err
	})
}

// sandboxIDs completes the ids of the sandboxes in a state. An empty state matches all.
func sandboxIDs(state rest.SandboxState) cobra.CompletionFunc {
	return fromServer(func(ctx context.Context, api *client.Client) (candidates []string, err error) {
		sandboxes, err := api.List(ctx, client.Filter{State: state})
		for _, s := range sandboxes {
			candidates = append(candidates, s.SandboxID+"\t"+sanitize(cmp.Or(s.Alias, s.TemplateID)+", "+string(s.State), ""))
		}
		return candidates, err
	})
}

var (
	anySandbox     = sandboxIDs("")
	runningSandbox = sandboxIDs(rest.SandboxStateRunning)
	pausedSandbox  = sandboxIDs(rest.SandboxStatePaused)

	anySnapshot = fromServer(func(ctx context.Context, api *client.Client) (candidates []string, err error) {
		snapshots, err := api.Snapshots(ctx, "", "")
		for _, s := range snapshots {
			candidates = append(candidates, sanitize(s.SnapshotID, "")+"\t"+formatTime(s.CreatedAt))
		}
		return candidates, err
	})
)

var localFiles = cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault)

// completers holds what completes each argument of the usage lines, by top-level command and the argument's name.
var completers = map[string]map[string]cobra.CompletionFunc{
	"backup":     {"FILE": localFiles},
	"escalation": {"ID": anyEscalation},
	"key":        {"NAME": anyKey},
	"project":    {"NAME": anyProject},
	"restore":    {"FILE": localFiles},
	"sandbox":    {"ID": anySandbox, "LOCAL": localFiles, "SNAPSHOT": anySnapshot, "TEMPLATE": anyTemplateOrSnapshot},
	"secret":     {"NAME": anySecret},
	"snapshot":   {"SNAPSHOT": anySnapshot},
	"task":       {"ID": taskIDs()},
	"template":   {"NAME": ownTemplate, "ARCHIVE": localFiles},
	"volume":     {"NAME": anyVolume, "LOCAL": localFiles},
}

// completeArguments completes the next argument by its name in the command's usage line.
func completeArguments(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
	var name string
	if names := strings.Fields(cmd.Use)[1:]; len(args) < len(names) || strings.HasSuffix(cmd.Use, "...") {
		name, _, _ = strings.Cut(strings.Trim(names[min(len(args), len(names)-1)], "[]."), "[")
	}
	if complete := completers[strings.Fields(cmd.CommandPath())[1]][name]; complete != nil {
		return complete(cmd, args, prefix)
	}
	return nil, cobra.ShellCompDirectiveNoFileComp
}

// firstOnly completes the first argument, and no other.
func firstOnly(complete cobra.CompletionFunc) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return complete(cmd, args, prefix)
	}
}

func completeFlag(cmd *cobra.Command, name string, complete cobra.CompletionFunc) {
	// It fails only for a flag that we forgot to declare.
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc(name, complete))
}

// oneOf completes a word from a fixed list.
func oneOf(words ...string) cobra.CompletionFunc {
	return cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)
}
