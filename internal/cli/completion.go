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

func localFiles(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
	return nil, cobra.ShellCompDirectiveDefault
}

// inOrder completes each argument with the function in its place.
func inOrder(completers ...cobra.CompletionFunc) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		if len(args) >= len(completers) {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return completers[len(args)](cmd, args, prefix)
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
