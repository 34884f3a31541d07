package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"cubby/internal/client"
	"cubby/internal/proto/rest"
	"cubby/internal/util/wait"
)

const decisionPollInterval = time.Second

var anyEscalation = fromServer(func(ctx context.Context, api *client.Client) (candidates []string, err error) {
	for _, status := range []rest.EscalationStatus{rest.EscalationStatusPending, rest.EscalationStatusGranted} {
		found, err := api.Escalations(ctx, status)
		if err != nil {
			return nil, err
		}
		for _, e := range found {
			candidates = append(candidates, sanitize(e.EscalationID, "")+"\t"+sanitize(e.Requester+" for "+e.Profile, ""))
		}
	}
	return candidates, nil
})

func escalationCommand() *cobra.Command {
	return group("escalation", "Ask for a sandbox of a stronger profile, and decide on such requests",
		escalationRequestCommand(), escalationListCommand(), escalationInfoCommand(),
		escalationVerdictCommand("approve", "Grant a pending request, which another key made",
			(*client.Client).ApproveEscalation),
		escalationVerdictCommand("deny", "Refuse a pending request", (*client.Client).DenyEscalation),
		escalationReleaseCommand())
}

func escalationRequestCommand() *cobra.Command {
	var request rest.NewEscalation
	var length lifetime
	var wait bool
	cmd := &cobra.Command{
		Use: "request PROFILE", Short: "Ask for a sandbox of another profile",
		Example: `  cubby escalation request restricted --for 10m --reason 'pip install pandas' --wait
  cubby escalation request trusted --for 5m --reason 'publish' --from $id --file /home/user/report.pdf`,
		RunE: withClient(func(c *invocation) error {
			if length.seconds == nil || request.Reason == "" {
				return c.usageError("give both --reason and --for")
			}
			request.Profile, request.DurationSeconds = c.args[0], *length.seconds
			e, err := c.api.RequestEscalation(c.ctx, request)
			if err == nil && wait && client.IsUndecided(e) {
				c.notice("waiting for an admin to run `cubby escalation approve %s`", e.EscalationID)
				e, err = awaitDecision(c, e)
			}
			if err == nil {
				err = showEscalation(c, e)
			}
			if err != nil || client.IsUndecided(e) || e.Status == rest.EscalationStatusGranted {
				return err
			}
			return notGrantedError(e)
		}),
	}
	flags := cmd.Flags()
	flags.StringVar(&request.Reason, "reason", "", "what it is needed for")
	flags.Var(&length, "for", "how long it is needed")
	flags.StringVarP(&request.TemplateID, "template", "t", "", "the template (default: the profile's, or base)")
	flags.StringVar(&request.SourceSandboxID, "from", "", "the sandbox that the files are in")
	flags.StringArrayVar(&request.Files, "file", nil, "the absolute path of a file to copy over (repeatable)")
	flags.BoolVar(&wait, "wait", false, "wait for the decision")
	return cmd
}

func awaitDecision(c *invocation, e rest.Escalation) (_ rest.Escalation, err error) {
	for err == nil && client.IsUndecided(e) {
		if err = wait.For(c.ctx, decisionPollInterval); err == nil {
			e, err = c.api.Escalation(c.ctx, e.EscalationID)
		}
	}
	return e, err
}

func notGrantedError(e rest.Escalation) error {
	var note string
	for _, step := range e.Steps {
		note = step.Note
	}
	return fmt.Errorf("no sandbox was granted (%s): %s", e.Status, cmp.Or(note, "no reason was given"))
}

func escalationListCommand() *cobra.Command {
	var status string
	list := func(api *client.Client, ctx context.Context) ([]rest.Escalation, error) {
		return api.Escalations(ctx, rest.EscalationStatus(status))
	}
	header := row("ID", "STATUS", "REQUESTER", "PROFILE", "FOR", "FILES", "ASKED", "REASON")
	cmd := &cobra.Command{
		Use: "list", Short: "List escalations, newest first",
		Example: "  cubby escalation list --status pending",
		RunE: listing(list, header, func(e rest.Escalation) []string {
			return row(e.EscalationID, string(e.Status), e.Requester, e.Profile,
				formatSeconds(e.DurationSeconds), fmt.Sprint(len(e.Files)), formatTime(e.CreatedAt), e.Reason)
		}),
	}
	cmd.Flags().StringVar(&status, "status", "", "only those that are pending, granted, denied, released, expired or failed")
	return cmd
}

func escalationInfoCommand() *cobra.Command {
	return &cobra.Command{
		Use: "info ID", Short: "Show an escalation with its files and steps",
		Example: "  cubby escalation info $id",
		RunE: withClient(func(c *invocation) error {
			e, err := c.api.Escalation(c.ctx, c.args[0])
			if err != nil {
				return err
			}
			return showEscalation(c, e)
		}),
	}
}

func showEscalation(c *invocation, e rest.Escalation) error {
	rows := [][]string{
		{"ID", e.EscalationID}, {"Status", string(e.Status)}, {"Requester", e.Requester}, {"Profile", e.Profile},
		{"Template", e.TemplateID}, {"For", formatSeconds(e.DurationSeconds)}, {"Reason", e.Reason},
		{"Sandbox", e.SandboxID}, {"From", e.SourceSandboxID},
	}
	rows = slices.DeleteFunc(rows, func(cells []string) bool { return cells[1] == "" })
	for _, file := range e.Files {
		rows = append(rows, row("File", file))
	}
	if e.ExpiresAt != nil {
		rows = append(rows, row("Expires", formatTime(*e.ExpiresAt)))
	}
	for _, step := range e.Steps {
		rows = append(rows, row("Step", fmt.Sprintf("%s %s by %s", formatTime(step.At), step.Status, step.By), step.Note))
	}
	return c.show(e, rows...)
}

func escalationVerdictCommand(
	verb, short string, decide func(*client.Client, context.Context, string, string) (rest.Escalation, error),
) *cobra.Command {
	var note string
	cmd := &cobra.Command{
		Use: verb + " ID", Short: short,
		Example: "  cubby escalation " + verb + " $id --note 'as discussed'",
		RunE: withClient(func(c *invocation) error {
			e, err := decide(c.api, c.ctx, c.args[0], note)
			if err == nil {
				err = showEscalation(c, e)
			}
			if err == nil && e.Status == rest.EscalationStatusFailed {
				return notGrantedError(e)
			}
			return err
		}),
	}
	cmd.Flags().StringVar(&note, "note", "", "a word for the requester and the record")
	return cmd
}

func escalationReleaseCommand() *cobra.Command {
	return &cobra.Command{
		Use: "release ID...", Short: "Destroy granted sandboxes, or withdraw requests",
		Example: "  cubby escalation release $id",
		RunE: forEachArgument(func(c *invocation, id string) error {
			_, err := c.api.ReleaseEscalation(c.ctx, id)
			return err
		}),
	}
}
