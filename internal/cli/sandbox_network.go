package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"cubby/internal/proto/rest"
)

// networkFlags describe what a sandbox may reach.
type networkFlags struct {
	rest.NetworkUpdate
	offline bool
}

func (n *networkFlags) declare(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.BoolVar(&n.offline, "offline", false, "let it reach nothing")
	flags.StringSliceVar(&n.AllowOut, "allow", nil, "let it reach only these names, *.names, addresses and ranges (repeatable)")
	flags.StringSliceVar(&n.DenyOut, "deny", nil, "keep it from these addresses and ranges (repeatable)")
	flags.Var((*headerRules)(&n.Rules), "header",
		"set a header on its HTTPS requests to a host, as 'HOST=Name: ${e2b.secrets.NAME}' (repeatable)")
}

func (n *networkFlags) update() rest.NetworkUpdate {
	update := n.NetworkUpdate
	if n.offline || len(n.AllowOut) > 0 {
		update.AllowInternetAccess = new(false)
	}
	return update
}

type headerRules map[string][]rest.NetworkRule

func (h *headerRules) String() string { return "" }
func (h *headerRules) Type() string   { return "rule" }

func (h *headerRules) Set(text string) error {
	host, header, _ := strings.Cut(text, "=")
	name, value, found := strings.Cut(header, ":")
	if !found {
		return errors.New("write it as 'HOST=Name: value'")
	}
	if *h == nil {
		*h = headerRules{}
	}
	host = strings.ToLower(host)
	if (*h)[host] == nil {
		(*h)[host] = []rest.NetworkRule{{Transform: rest.NetworkTransform{Headers: map[string]string{}}}}
	}
	(*h)[host][0].Transform.Headers[strings.TrimSpace(name)] = value
	return nil
}

func networkCommand() *cobra.Command {
	var onlyDenied bool
	cmd := &cobra.Command{
		Use: "network ID", Short: "Show what a sandbox tried to reach, and why it was allowed or denied",
		Example: "  cubby sandbox network --denied $id",
		RunE: withClient(func(c *invocation) error {
			decisions, err := c.api.NetworkDecisions(c.ctx, c.args[0])
			if err != nil {
				return err
			}
			decisions = slices.DeleteFunc(decisions, func(d rest.NetworkDecision) bool { return onlyDenied && d.Allowed })
			header := row("LAST", "TIMES", "PROTOCOL", "HOST", "ADDRESS", "DECISION", "REASON")
			return showTable(c, decisions, header, func(d rest.NetworkDecision) []string {
				decision := "denied"
				if d.Allowed {
					decision = "allowed"
				}
				return row(formatTime(d.LastAt), fmt.Sprint(d.Count), d.Protocol, d.Host, d.Address, decision, d.Reason)
			})
		}),
	}
	cmd.Flags().BoolVar(&onlyDenied, "denied", false, "leave out what was allowed")
	return cmd
}

func setNetworkCommand() *cobra.Command {
	var network networkFlags
	cmd := &cobra.Command{
		Use: "set-network ID", Short: "Replace what a running sandbox may reach",
		Long: "Replace what a running sandbox may reach, and cut the connections that it no longer\nmay have. " +
			"With no flag, it may reach the public internet.",
		Example: "  cubby sandbox set-network $id --allow api.example.com\n  cubby sandbox set-network $id --offline",
		RunE: withClient(func(c *invocation) error {
			if err := c.api.SetNetwork(c.ctx, c.args[0], network.update()); err != nil {
				return err
			}
			return showSandbox(c, c.args[0])
		}),
	}
	network.declare(cmd)
	return cmd
}
