package interpreter

import (
	"maps"
	"strings"

	"cubby/internal/agent/settings"
)

// sandboxIDVariable stays the same through a pause, and differs in every new sandbox.
const sandboxIDVariable = "E2B_SANDBOX_ID"

// envFor returns the Jupyter kernel's whole environment for a cell that adds extra.
func (k *jupyterKernel) envFor(actor settings.Actor, extra map[string]string) map[string]string {
	env := actor.Environ(nil)
	maps.Copy(env, k.spec.Environment(env))
	maps.Copy(env, extra)
	return env
}

// syncEnv brings the Jupyter kernel's environment up to date. It runs no code if nothing has changed.
func (k *jupyterKernel) syncEnv(store *settings.Store, extra map[string]string) error {
	actor, err := store.Actor("")
	if err != nil {
		return err
	}
	wanted := k.envFor(actor, extra)
	code := k.dialect.envUpdate(k.env, wanted)
	// Even after a failure some variables may be set, and must be reverted later.
	k.env = wanted
	return k.runSilently(code)
}

func (d dialect) canName(variable string) bool {
	return d.names == nil || d.names.MatchString(variable)
}

// envUpdate returns the code that changes a Jupyter kernel's environment from one set of variables to another.
func (d dialect) envUpdate(from, to map[string]string) string {
	if d.setEnv == nil || maps.Equal(from, to) {
		return ""
	}
	var lines []string
	// A new id means a new sandbox, which must not repeat the random numbers of its origin.
	if from[sandboxIDVariable] != to[sandboxIDVariable] && d.reseed != "" {
		lines = append(lines, d.reseed)
	}
	for name := range from {
		if _, kept := to[name]; !kept && d.canName(name) {
			lines = append(lines, d.unsetEnv(name))
		}
	}
	for name, value := range to {
		if old, known := from[name]; (!known || old != value) && d.canName(name) {
			lines = append(lines, d.setEnv(name, value))
		}
	}
	return strings.Join(lines, "\n")
}
