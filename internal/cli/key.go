package cli

import (
	"cmp"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"cubby/internal/client"
	"cubby/internal/proto/rest"
)

var anyKey = fromList((*client.Client).Keys, func(key rest.Key) string { return sanitize(key.Name, "") })

func keyCommand() *cobra.Command {
	return group("key", "Make and revoke a project's API keys", keyCreateCommand(), keyListCommand(), keyRevokeCommand())
}

func keyCreateCommand() *cobra.Command {
	var request rest.NewKey
	cmd := &cobra.Command{
		Use: "create NAME", Short: "Make a key and print it, this once",
		Example: `  export E2B_API_KEY=$(cubby key create agent --profile untrusted)
  cubby key create ci --profile restricted,untrusted
  cubby key create owner --admin --project acme`,
		Args: arguments(1, 1), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: withClient(func(cmd *cobra.Command, api *client.Client, args []string) error {
			if request.Admin == (len(request.Profiles) > 0) {
				return usageError(cmd, errors.New("give either --profile or --admin"))
			}
			request.Name = args[0]
			key, err := api.CreateKey(cmd.Context(), request)
			if err != nil {
				return err
			}
			return show(cmd, key, row(key.Key))
		}),
	}
	cmd.Flags().StringSliceVar(&request.Profiles, "profile", nil,
		"a profile that it may use; the first is its default (repeatable)")
	cmd.Flags().BoolVar(&request.Admin, "admin", false, "let it do everything in its project, such as approve escalations")
	completeFlag(cmd, "profile", anyProfile)
	return cmd
}

func keyListCommand() *cobra.Command {
	return &cobra.Command{
		Use: "list", Aliases: []string{"ls"}, Short: "List keys",
		Example: "  cubby key list",
		Args:    arguments(0, 0), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: withClient(func(cmd *cobra.Command, api *client.Client, _ []string) error {
			keys, err := api.Keys(cmd.Context())
			if err != nil {
				return err
			}
			rows := [][]string{{"NAME", "PROFILES", "CREATED"}}
			for _, key := range keys {
				rows = append(rows, row(key.Name, cmp.Or(strings.Join(key.Profiles, ","), "(admin)"), formatTime(key.CreatedAt)))
			}
			return show(cmd, keys, rows...)
		}),
	}
}

func keyRevokeCommand() *cobra.Command {
	return &cobra.Command{
		Use: "revoke NAME...", Short: "Make keys useless; their sandboxes stay",
		Example: "  cubby key revoke agent",
		Args:    arguments(1, unlimited), ValidArgsFunction: anyKey,
		RunE: withClient(func(cmd *cobra.Command, api *client.Client, args []string) error {
			return forEach(cmd, args, func(name string) error { return api.RevokeKey(cmd.Context(), name) })
		}),
	}
}
