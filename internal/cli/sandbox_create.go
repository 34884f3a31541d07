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
	template string
	profile  string
	runtime  string
	metadata pairs
	size     sizeFlags
	volumes  volumeMounts
	network  networkFlags
}

func (m *sandboxFlags) declare(cmd *cobra.Command) {
	flags := cmd.Flags()
	templateFlag(cmd, &m.template)
	flags.StringVar(&m.profile, "profile", "", "the trust profile (default: the key's first, or none for an admin)")
	runtimeFlag(cmd, &m.runtime, sandboxRuntimeUsage)
	completeFlag(cmd, "profile", anyProfile)
	flags.VarP(&m.metadata, "metadata", "m", "label the sandbox (repeatable)")
	m.size.declare(cmd)
	m.network.declare(cmd)
	flags.VarP(&m.volumes, "volume", "v", "mount a volume (repeatable)")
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
	request := rest.NewSandbox{
		TemplateID: m.template, Profile: m.profile, Runtime: m.runtime, Metadata: m.metadata,
		Size: m.size.name, CPUCount: int(m.size.cpus), MemoryMB: int(m.size.memory),
		DiskSizeMB: int(m.size.disk), VolumeMounts: m.volumes,
	}
	m.network.addTo(&request)
	return request
}

func createCommand() *cobra.Command {
	var spec sandboxFlags
	var life lifetime
	var env variables
	var autoPause, autoResume bool
	var idle lifetime
	cmd := &cobra.Command{
		Use: "create [TEMPLATE]", Short: "Start a sandbox and print its id",
		Example: `  id=$(cubby sandbox create --timeout 1h --memory 4G --env MODE=test)
  cubby sandbox create my-snapshot --auto-pause --auto-resume`,
		RunE: withClient(func(c *invocation) error {
			if len(c.args) == 1 {
				if c.Flags().Changed("template") {
					return c.usageError("the template is named twice")
				}
				spec.template = c.args[0]
			}
			request := spec.request()
			request.Timeout, request.EnvVars, request.AutoPause = life.seconds, env.pairs, autoPause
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
	cmd.Flags().VarP(&env, "env", "e", variablesUsage)
	cmd.Flags().BoolVar(&autoPause, "auto-pause", false, "at the end of its life, pause it instead of killing it")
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
type sizeFlags struct {
	name         string
	cpus         count
	memory, disk megabytes
}

func (s *sizeFlags) declare(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&s.name, "size", "", "small (1 CPU, 512M), medium (2, 2G) or large (4, 8G)")
	flags.Var(&s.cpus, "cpus", "CPUs (default: the template's)")
	flags.Var(&s.memory, "memory", "memory, like 512M or 4G (default: the template's)")
	flags.Var(&s.disk, "disk", "room for files, like 20G (default: the template's)")
	completeFlag(cmd, "size", oneOf("small", "medium", "large"))
}
