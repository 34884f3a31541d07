package sandbox

import (
	"context"
	"slices"
	"strings"

	"cubby/internal/host/runtime"
	"cubby/internal/model"
	"cubby/internal/util/apierr"
)

// ParseRuntime takes a runtime's name in any letter case. An empty one stays empty.
func ParseRuntime(text string) (string, error) {
	name := strings.ToLower(text)
	if name != "" && !slices.Contains(model.Runtimes, name) {
		return "", apierr.New(apierr.Invalid, "there is no runtime %.50q; there are %s", text, strings.Join(model.Runtimes, ", "))
	}
	return name, nil
}

// IsWeaker reports whether one runtime isolates less than another.
func IsWeaker(name, than string) bool {
	return slices.Index(model.Runtimes, name) < slices.Index(model.Runtimes, than)
}

// Capabilities are the same on every host, whether or not it can run the runtime.
func (m *Manager) Capabilities(name string) runtime.Capabilities {
	if host := m.Runtimes[name]; host != nil {
		return host.Capabilities()
	}
	return runtime.Capabilities{}
}

// CheckRuntime refuses a runtime that neither this host nor another node can run.
func (m *Manager) CheckRuntime(ctx context.Context, name string) error {
	err := m.CheckRuntimeHere(ctx, name)
	if err != nil && m.Cluster != nil && slices.ContainsFunc(m.Cluster.Others(), func(node model.Node) bool { return node.Runs(name) }) {
		return nil
	}
	return err
}

// CheckRuntimeHere refuses a runtime that this host cannot run. Trying again would not help.
func (m *Manager) CheckRuntimeHere(ctx context.Context, name string) error {
	host := m.Runtimes[name]
	if host == nil {
		return apierr.New(apierr.Invalid, "this server has no runtime named %q", name).WithCode(runtime.UnavailableCode)
	}
	return host.Check(ctx)
}

// PrepareRuntime fetches what a runtime's first machine on this host would wait for.
func (m *Manager) PrepareRuntime(ctx context.Context, name string) error {
	if err := m.CheckRuntimeHere(ctx, name); err != nil {
		return err
	}
	return m.Runtimes[name].Prepare(ctx)
}

func (m *Manager) usableRuntimes() []string {
	return slices.DeleteFunc(slices.Clone(model.Runtimes), func(name string) bool { return m.CheckRuntimeHere(m.ctx, name) != nil })
}
