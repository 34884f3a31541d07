package cli

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"cubby/internal/client"
	"cubby/internal/proto/rest"
)

var anyProject = fromList((*client.Client).Projects, func(p rest.Project) string { return sanitize(p.Name, "") })

func projectCommand() *cobra.Command {
	return group("project", "Keep tenants apart, each within its quota", projectCreateCommand(),
		projectListCommand(), projectQuotaCommand(),
		batchCommand("delete NAME...", "Delete empty projects, and revoke their keys", "", (*client.Client).DeleteProject))
}

// quotaFlag sets one limit of a quota.
type quotaFlag struct {
	quota rest.Quota
	name  string
	kind  string // "number" or "size"
}

func (b quotaFlag) Set(text string) error {
	if strings.EqualFold(text, "unlimited") {
		b.quota[b.name] = nil
		return nil
	}
	value, err := strconv.ParseInt(text, 10, 64)
	if err != nil && b.kind == "size" {
		var size megabytes
		err = size.Set(text)
		value = int64(size)
	} else if err != nil {
		err = errors.New("write a whole number, or unlimited")
	}
	b.quota[b.name] = &value
	return err
}

func (quotaFlag) String() string { return "" }
func (b quotaFlag) Type() string { return b.kind }

func quotaFlags(cmd *cobra.Command) rest.Quota {
	quota, flags := rest.Quota{}, cmd.Flags()
	flags.Var(quotaFlag{quota, "sandboxes", "number"}, "sandboxes", "the most sandboxes that run at once")
	flags.Var(quotaFlag{quota, "cpus", "number"}, "cpus", "the most CPUs of those, in all")
	flags.Var(quotaFlag{quota, "memoryMB", "size"}, "memory", "the most memory of those, in all")
	flags.Var(quotaFlag{quota, "storageMB", "size"}, "storage", "the most that it stores")
	flags.Var(quotaFlag{quota, "startsPerMinute", "number"}, "starts-per-minute",
		"the most creates, forks and resumes in any minute")
	flags.Var(quotaFlag{quota, "startsPerHour", "number"}, "starts-per-hour", "the same in any hour")
	flags.Var(quotaFlag{quota, "startsPerDay", "number"}, "starts-per-day", "the same in any 24 hours")
	return quota
}

func projectCreateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "create NAME", Short: "Make a project",
		Example: `  cubby project create acme --sandboxes 20 --memory 32G
  cubby key create owner --admin --project acme`,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	quota := quotaFlags(cmd)
	cmd.RunE = withClient(func(c *invocation) error {
		made, err := c.api.CreateProject(c.ctx, rest.NewProject{Name: c.args[0], Quota: quota})
		if err != nil {
			return err
		}
		return c.show(made, projectHeader, projectRow(made))
	})
	return cmd
}

func projectQuotaCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "quota NAME", Short: "Change parts of a project's quota; what already runs carries on",
		Example: "  cubby project quota acme --storage 100G --starts-per-minute unlimited",
	}
	changes := quotaFlags(cmd)
	cmd.RunE = withClient(func(c *invocation) error {
		if len(changes) == 0 {
			return c.usageError("give a bound to change; `cubby project list` shows the quotas")
		}
		changed, err := c.api.ChangeQuota(c.ctx, c.args[0], changes)
		if err != nil {
			return err
		}
		return c.show(changed, projectHeader, projectRow(changed))
	})
	return cmd
}

func projectListCommand() *cobra.Command {
	return &cobra.Command{
		Use: "list", Short: "List projects, with what each uses of its quota",
		RunE: listing((*client.Client).Projects, projectHeader, projectRow),
	}
}

var projectHeader = row("NAME", "SANDBOXES", "CPUS", "MEMORY", "STORAGE", "STARTS")

func projectRow(p rest.Project) []string {
	number := func(n int64) string { return strconv.FormatInt(n, 10) }
	size := func(mb int64) string { return formatBytes(mb << 20) }
	share := func(used int64, name string, format func(int64) string) string {
		if limit := p.Quota[name]; limit != nil {
			return format(used) + " of " + format(*limit)
		}
		return format(used)
	}
	var rates []string
	for _, window := range []string{"Minute", "Hour", "Day"} {
		if limit := p.Quota["startsPer"+window]; limit != nil {
			rates = append(rates, fmt.Sprintf("%d/%s", *limit, strings.ToLower(window)))
		}
	}
	starts := cmp.Or(strings.Join(rates, " "), "unlimited")
	return row(p.Name, share(p.InUse.Sandboxes, "sandboxes", number), share(p.InUse.Cpus, "cpus", number),
		share(p.InUse.MemoryMB, "memoryMB", size), share(p.InUse.StorageMB, "storageMB", size), starts)
}
