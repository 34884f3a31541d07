package cli

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"cubby/internal/client"
	"cubby/internal/proto/rest"
)

const baseTemplate = "base"

// sandboxFlags describe a new sandbox, for create and for run.
type sandboxFlags struct {
	rest.NewSandbox
	network networkFlags
}

func (m *sandboxFlags) declare(cmd *cobra.Command) {
	flags := cmd.Flags()
	templateFlag(cmd, &m.TemplateID)
	flags.StringVar(&m.Profile, "profile", "", "the trust profile (default: the key's first, or none for an admin)")
	runtimeFlag(cmd, &m.Runtime, sandboxRuntimeUsage)
	completeFlag(cmd, "profile", anyProfile)
	flags.VarP((*pairs)(&m.Metadata), "metadata", "m", "label the sandbox (repeatable)")
	sizeFlags(cmd, &m.Size, &m.CPUCount, &m.MemoryMB, &m.DiskSizeMB)
	m.network.declare(cmd)
	flags.VarP((*volumeMounts)(&m.VolumeMounts), "volume", "v", "mount a volume (repeatable)")
}

// runtimeFlag declares --runtime. usage should name the default.
func runtimeFlag(cmd *cobra.Command, name *string, usage string) {
	cmd.Flags().StringVar(name, "runtime", "", "container, gvisor or microvm: "+usage)
	completeFlag(cmd, "runtime", oneOf("container", "gvisor", "microvm"))
}

const sandboxRuntimeUsage = "what isolates it (default: the profile's or the template's)"

func templateFlag(cmd *cobra.Command, name *string) {
	cmd.Flags().StringVarP(name, "template", "t", "", "the template or snapshot to start from (default: the profile's, or base)")
	completeFlag(cmd, "template", anyTemplateOrSnapshot)
}

func (m *sandboxFlags) request() rest.NewSandbox {
	request, network := m.NewSandbox, m.network.update()
	request.AllowInternetAccess = network.AllowInternetAccess
	if len(network.AllowOut)+len(network.DenyOut)+len(network.Rules) > 0 {
		request.Network = &rest.Network{AllowOut: network.AllowOut, DenyOut: network.DenyOut, Rules: network.Rules}
	}
	return request
}

func createCommand() *cobra.Command {
	var spec sandboxFlags
	var life, idle lifetime
	var autoResume bool
	cmd := &cobra.Command{
		Use: "create [TEMPLATE]", Short: "Start a sandbox and print its id",
		Example: `  id=$(cubby sandbox create --timeout 1h --memory 4G --env MODE=test)
  cubby sandbox create my-snapshot --auto-pause --auto-resume`,
		RunE: withClient(func(c *invocation) error {
			if len(c.args) == 1 {
				if c.Flags().Changed("template") {
					return c.usageError("the template is named twice")
				}
				spec.TemplateID = c.args[0]
			}
			request := spec.request()
			request.Timeout = life.seconds
			if idle.seconds != nil {
				request.IdleTimeoutMs = int64(*idle.seconds) * 1000
			}
			if autoResume {
				request.AutoResume = &rest.AutoResume{Enabled: true}
			}
			sandbox, err := createWhenBuilt(c, request)
			if err != nil {
				return err
			}
			return showSandbox(c, sandbox.ID, row(sandbox.ID))
		}),
	}
	spec.declare(cmd)
	cmd.Flags().Var(&life, "timeout", "how long it lives (default 5m)")
	envFlag(cmd, &spec.EnvVars)
	cmd.Flags().BoolVar(&spec.AutoPause, "auto-pause", false, "at the end of its life, pause it instead of killing it")
	cmd.Flags().Var(&idle, "idle-timeout", "pause it when it has not been used for this long, and let traffic resume it")
	cmd.Flags().BoolVar(&autoResume, "auto-resume", false, "while it is paused, let traffic resume it")
	return cmd
}

// createWhenBuilt creates a sandbox. If its template is still being built, it waits and shows the progress.
func createWhenBuilt(c *invocation, request rest.NewSandbox) (*client.Sandbox, error) {
	sandbox, err := create(c, request)
	if client.Status(err) == 0 {
		return sandbox, err
	}
	template := templateOf(c, request)
	state, stateErr := c.api.Preparation(c.ctx, template, "")
	switch {
	case stateErr != nil || client.Status(err) == http.StatusForbidden || client.Status(err) == http.StatusBadRequest:
		return nil, err
	case state.Status == rest.PreparationStatusReady:
		if client.Status(err) != http.StatusServiceUnavailable { // Otherwise the build may just have ended.
			return nil, err
		}
	case state.Status == rest.PreparationStatusBuilding || template == baseTemplate:
		c.notice("waiting for the template %s, which is built only once", template)
		if err := prepare(c, template, ""); err != nil {
			return nil, err
		}
	default:
		return nil, err
	}
	return create(c, request)
}

// templateOf guesses the template that the server chose for a create that failed.
func templateOf(c *invocation, request rest.NewSandbox) string {
	if request.TemplateID == "" && request.Profile != "" {
		profiles, _ := c.api.Profiles(c.ctx) // Without them, the create's error stands.
		isChosen := func(p rest.Profile) bool { return strings.EqualFold(p.Name, request.Profile) }
		if i := slices.IndexFunc(profiles, isChosen); i >= 0 {
			request.TemplateID = profiles[i].Template
		}
	}
	return cmp.Or(request.TemplateID, baseTemplate)
}

// create continues briefly after a Ctrl-C, since only the response names the sandbox to remove.
func create(c *invocation, request rest.NewSandbox) (*client.Sandbox, error) {
	detached, cancel := context.WithCancel(context.WithoutCancel(c.ctx))
	defer cancel()
	defer context.AfterFunc(c.ctx, func() { time.AfterFunc(cleanUpTimeout, cancel) })()
	sandbox, err := c.api.Create(detached, request)
	if err == nil && c.ctx.Err() != nil {
		if err := c.api.Kill(detached, sandbox.ID); err != nil {
			return nil, err
		}
		return nil, c.ctx.Err()
	}
	return sandbox, err
}

// sizeFlags choose what a sandbox may use.
func sizeFlags(cmd *cobra.Command, name *string, cpus, memoryMB, diskMB *int) {
	flags := cmd.Flags()
	flags.StringVar(name, "size", "", "small (1 CPU, 512M), medium (2, 2G) or large (4, 8G)")
	flags.Var((*count)(cpus), "cpus", "CPUs (default: the template's)")
	flags.Var((*megabytes)(memoryMB), "memory", "memory, like 512M or 4G (default: the template's)")
	flags.Var((*megabytes)(diskMB), "disk", "room for files, like 20G (default: the template's)")
	completeFlag(cmd, "size", oneOf("small", "medium", "large"))
}
