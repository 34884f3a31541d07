package machine

import (
	"context"
	"fmt"
	"slices"

	"cubby/internal/host/runtime"
	"cubby/internal/model"
	"cubby/internal/util/apierr"
)

// Runtimes holds every runtime by name, also those that this host cannot run.
type Runtimes map[string]runtime.Runtime

// Capabilities are the same on every host, whether or not it can run the runtime.
func (r Runtimes) Capabilities(name string) runtime.Capabilities {
	if found := r[name]; found != nil {
		return found.Capabilities()
	}
	return runtime.Capabilities{}
}

// Check says why this host cannot run a runtime. Trying again would not help.
func (r Runtimes) Check(ctx context.Context, name string) error {
	found := r[name]
	if found == nil {
		return apierr.New(apierr.Invalid, "this server has no runtime named %q", name).WithCode(runtime.UnavailableCode)
	}
	return found.Check(ctx)
}

// Prepare fetches what a runtime's first machine on this host would have to wait for.
func (r Runtimes) Prepare(ctx context.Context, name string) error {
	if err := r.Check(ctx, name); err != nil {
		return err
	}
	return r[name].Prepare(ctx)
}

// Usable lists the runtimes that this host can run.
func (r Runtimes) Usable(ctx context.Context) []string {
	return slices.DeleteFunc(slices.Clone(model.Runtimes), func(name string) bool { return r.Check(ctx, name) != nil })
}

// SavesMemory reports whether a sandbox can be forked, and paused with its processes.
func (r Runtimes) SavesMemory(record model.Sandbox) bool { return r.WhyNoMemory(record) == "" }

// WhyNoMemory says why a sandbox's memory cannot be saved, or returns "" if it can.
func (r Runtimes) WhyNoMemory(record model.Sandbox) string {
	switch name := record.Spec.Runtime; {
	case !r.Capabilities(name).MemorySnapshots:
		return fmt.Sprintf("the runtime %s cannot save memory", name)
	case r.NeedsBoot(record):
		return fmt.Sprintf("the runtime %s cannot save memory while the volume %s is mounted", name,
			record.Settings.Volumes[0].Name)
	}
	return ""
}

// NeedsBoot reports whether a sandbox's volumes rule out a pooled or a restored machine.
func (r Runtimes) NeedsBoot(record model.Sandbox) bool {
	return len(record.Settings.Volumes) > 0 && r.Capabilities(record.Spec.Runtime).SharesNeedBoot
}
