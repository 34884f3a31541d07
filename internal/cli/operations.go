package cli

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"cubby/internal/client"
	"cubby/internal/proto/rest"
	"cubby/internal/util/version"
)

func nodeCommand() *cobra.Command {
	header := row("NAME", "STATE", "SANDBOXES", "PROMISED", "MEMORY", "ARCH", "RUNTIMES", "VERSION", "ADDRESS")
	return group("node", "Inspect the nodes of a cluster", &cobra.Command{
		Use: "list", Short: "List the nodes",
		Long: "List the nodes. To drain one, stop its server.",
		RunE: listing((*client.Client).Nodes, header, func(n rest.Node) []string {
			return row(n.Name, string(n.State), fmt.Sprint(n.Sandboxes),
				formatMB(n.PromisedMB), formatMB(n.MemoryMB), n.Arch, strings.Join(n.Runtimes, ","), n.Version, n.Address)
		}),
	})
}

func poolCommand() *cobra.Command {
	header := row("TEMPLATE", "RUNTIME", "CPUS", "MEMORY", "DISK", "READY", "HITS", "MISSES", "ERROR")
	return group("pool", "Inspect the pools of ready sandboxes", &cobra.Command{
		Use: "list", Short: "List the pools",
		Long: "List the pools. A hit is a create that found a sandbox ready; a miss had to start one.",
		RunE: listing((*client.Client).Pools, header, func(p rest.Pool) []string {
			return row(cmp.Or(p.Alias, p.TemplateID), p.Runtime, fmt.Sprint(p.CPUCount), formatMB(p.MemoryMB),
				formatMB(p.DiskSizeMB), fmt.Sprintf("%d/%d", p.Ready, p.Target), fmt.Sprint(p.Hits),
				fmt.Sprint(p.Misses), p.Error)
		}),
	})
}

func runtimeCommand() *cobra.Command {
	return group("runtime", "Inspect what can isolate a sandbox", &cobra.Command{
		Use: "list", Short: "List the runtimes, weakest first, and say which the server can run",
		RunE: listing((*client.Client).Runtimes, row("NAME", "SAVES", "STATUS"), func(r rest.Runtime) []string {
			return row(r.Name, formatSaves(r), formatAvailability(r))
		}),
	})
}

func formatSaves(r rest.Runtime) string {
	switch {
	case r.SavesMemoryWithVolumes:
		return "files and memory"
	case r.SavesMemory:
		return "files, and memory without volumes"
	}
	return "files"
}

func formatAvailability(r rest.Runtime) string {
	switch {
	case !r.Available:
		return r.Reason
	case r.IsDefault:
		return "available (default)"
	}
	return "available"
}

func verifyCommand() *cobra.Command {
	return &cobra.Command{
		Use: "verify", Short: "Check all that the server has stored for damage",
		Long: `Check all that the server has stored for damage, in every project, and exit with 1 if there is any.
It reads every byte, beside the server's work, and takes an operator's key.

It cannot see a changed byte in a volume's files, in a task's output, in a value
of the database, or on the disk of a running sandbox: those have no checksums.`,
		PreRunE: refuseProject,
		RunE: withClient(func(c *invocation) error {
			verification, err := c.api.Verify(c.ctx)
			if err != nil {
				return err
			}
			var rows [][]string
			if len(verification.Findings) > 0 {
				rows = append(rows, row("STATUS", "KIND", "PROJECT", "NAME", "DETAIL"))
			}
			counts := map[rest.FindingStatus]int{}
			for _, f := range verification.Findings {
				counts[f.Status]++
				if f.Node != "" {
					f.Detail = "on node " + f.Node + ": " + f.Detail
				}
				rows = append(rows, row(string(f.Status), string(f.Kind), cmp.Or(f.Project, "-"), f.Name, f.Detail))
			}
			if err := c.show(verification, rows...); err != nil {
				return err
			}
			c.notice("looked at %d things; damaged: %d, without checksums: %d, not checked: %d",
				verification.Checked, counts[rest.FindingStatusDamaged], counts[rest.FindingStatusUnsummed],
				counts[rest.FindingStatusUnchecked])
			if counts[rest.FindingStatusDamaged] > 0 {
				return exitCode(1)
			}
			return nil
		}),
	}
}

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use: "version", Short: "Name this build and its gVisor",
		RunE: withoutClient(func(c *invocation) error {
			build := version.Get()
			return c.show(build, row("cubby", build.Version),
				row("gVisor", cmp.Or(build.GVisor, "none: this build is a client")), row("Go", build.Go+" "+build.Platform))
		}),
	}
}
