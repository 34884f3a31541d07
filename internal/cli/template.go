package cli

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"cubby/internal/client"
	"cubby/internal/proto/rest"
)

func templateCommand() *cobra.Command {
	return group("template", "Manage what sandboxes start from",
		templateBuildCommand(), templateImportCommand(), templateListCommand(), templateLogsCommand(),
		batchCommand("delete NAME[:TAG]...", "Delete templates that no sandbox uses, or single tags",
			"  cubby template delete web:v1", (*client.Client).DeleteTemplate),
		templatePrepareCommand())
}

func templatePrepareCommand() *cobra.Command {
	var runtime string
	cmd := &cobra.Command{
		Use: "prepare NAME...", Short: "Ready templates ahead of use, and wait for them",
		Long: `Build built-in templates ahead of use, and wait for them. With --runtime, ready
any template for that runtime, so that its first create is quick.`,
		Example: `  cubby template prepare base
  cubby template prepare --runtime microvm base web`,
		ValidArgsFunction: builtInTemplate,
		RunE:              forEachArgument(func(c *invocation, name string) error { return prepare(c, name, runtime) }),
	}
	runtimeFlag(cmd, &runtime, "fetch what it needs, and start each template once under it")
	return cmd
}

// prepare waits for a template, and shows the progress on standard error.
func prepare(c *invocation, name, runtime string) error {
	_, err := c.api.Prepare(c.ctx, name, runtime, func(line string) {
		fmt.Fprintln(c.ErrOrStderr(), sanitize(name+": "+line, "\t"))
	})
	return err
}

var (
	ownTemplate     = templateNames((*client.Client).Templates)
	builtInTemplate = templateNames((*client.Client).BuiltInTemplates)
)

func templateNames(list listFunc[rest.Template]) cobra.CompletionFunc {
	return fromServer(func(ctx context.Context, api *client.Client) (candidates []string, err error) {
		templates, err := list(api, ctx)
		for _, t := range templates {
			for _, name := range t.Aliases {
				candidates = append(candidates, sanitize(name, "")+"\t"+statusOf(t))
			}
		}
		return candidates, err
	})
}

// anyTemplateOrSnapshot completes all that a sandbox can be created from.
func anyTemplateOrSnapshot(cmd *cobra.Command, args []string, prefix string) (all []string, directive cobra.ShellCompDirective) {
	for _, complete := range []cobra.CompletionFunc{builtInTemplate, ownTemplate, anySnapshot} {
		var some []string
		some, directive = complete(cmd, args, prefix)
		all = append(all, some...)
	}
	return all, directive
}

func statusOf(t rest.Template) string {
	switch {
	case t.IsDefault && t.BuildStatus == rest.BuildStatusWaiting:
		return "not prepared"
	case t.LatestBuild.Status != t.BuildStatus:
		return fmt.Sprintf("%s (latest build: %s)", t.BuildStatus, t.LatestBuild.Status)
	}
	return string(t.BuildStatus)
}

func templateListCommand() *cobra.Command {
	return &cobra.Command{
		Use: "list", Short: "List the project's templates, newest first, and then the built-in ones",
		Example: "  cubby template list",
		RunE: withClient(func(c *invocation) error {
			own, err := c.api.Templates(c.ctx)
			if err != nil {
				return err
			}
			builtIn, err := c.api.BuiltInTemplates(c.ctx)
			if err != nil {
				return err
			}
			templates := append(own, builtIn...)
			header := row("NAME", "TAGS", "STATUS", "CPUS", "MEMORY", "RUNTIME", "UPDATED")
			return showTable(c, templates, header, func(t rest.Template) []string {
				updated := formatTime(t.UpdatedAt)
				if t.IsDefault {
					updated = "built in"
				}
				return row(strings.Join(t.Aliases, ","), cmp.Or(strings.Join(t.Tags, ","), "-"),
					statusOf(t), strconv.Itoa(t.CPUCount), formatMB(t.MemoryMB), cmp.Or(t.Runtime, "-"), updated)
			})
		}),
	}
}

func templateLogsCommand() *cobra.Command {
	var follow bool
	cmd := &cobra.Command{
		Use: "logs NAME [BUILD]", Short: "Print the log of a template's latest build, or of the one with that id",
		Example: "  cubby template logs web --follow",
		RunE: withClient(func(c *invocation) error {
			found, err := c.api.Template(c.ctx, c.args[0])
			if err != nil {
				return err
			}
			if found.IsDefault {
				return fmt.Errorf("%s is built in: `cubby template prepare %[1]s` shows its build", c.args[0])
			}
			entries := []rest.BuildLogEntry{}
			build := c.api.Build(found.TemplateID, c.argumentOr(1, found.LatestBuild.BuildID))
			outcome, err := build.Logs(c.ctx, follow, func(entry rest.BuildLogEntry) {
				entries = append(entries, entry)
				if !c.wantJSON() {
					fmt.Fprintln(c.OutOrStdout(), formatTime(entry.Timestamp), sanitize(entry.Message, "\t"))
				}
			})
			outcome.LogEntries = entries
			switch {
			case err != nil:
				return err
			case c.wantJSON():
				return c.printJSON(outcome)
			case outcome.Reason != nil && (len(entries) == 0 || entries[len(entries)-1].Level != "error"):
				// A build that was rejected, or cut short by a crash, could not log the reason.
				c.notice("%s", outcome.Reason.Message)
			}
			return nil
		}),
	}
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on until the build ends")
	return cmd
}
