package users

import (
	"fmt"
	"slices"
	"strings"

	"cubby/e2e/harness"
	"cubby/internal/proto/rest"
	"cubby/internal/util/ids"
)

// RunsUnder requires a runtime, both on record and as the sandbox itself sees its kernel.
func (h *KeyHolder) RunsUnder(id, want string) {
	h.T.Helper()
	if got, seen := h.Detail(id).Runtime, h.RuntimeWith(h.Run(id, "cat /proc/version")); got != want || seen != want {
		h.T.Errorf("want the runtime %s, got %s with the kernel of %s", want, got, seen)
	}
}

// RuntimeWith names the runtime whose kernel has that /proc/version.
func (h *KeyHolder) RuntimeWith(version string) string {
	switch version = strings.TrimSpace(version); {
	case version == h.Here("cat /proc/version"):
		return "container"
	case strings.Contains(version, "Debian"):
		return "microvm"
	case strings.HasPrefix(version, "Linux version"):
		return "gvisor"
	}
	return version
}

func (h *KeyHolder) Snapshot(id string, fields harness.JSON) (made rest.Snapshot) {
	h.T.Helper()
	h.Call("POST /sandboxes/"+id+"/snapshots", fields, &made)
	return made
}

// NewMount makes a volume, and returns the volumeMounts that put it at /data.
func (h *KeyHolder) NewMount() []harness.JSON {
	h.T.Helper()
	name := ids.New()
	h.Call("POST /volumes", harness.JSON{"name": name, "sizeMB": 32}, nil)
	return []harness.JSON{{"name": name, "path": "/data"}}
}

// Outputs requires what a script prints in a sandbox.
func (h *KeyHolder) Outputs(id, script, want string) {
	h.T.Helper()
	if got := h.Run(id, script); got != want {
		h.T.Errorf("%s: got %q, want %q", script, got, want)
	}
}

// AwaitPool waits until a template has a sandbox ready under a runtime.
func (h *KeyHolder) AwaitPool(template, runtime string) (pool rest.Pool) {
	h.T.Helper()
	harness.Eventually(h.T, func() error {
		var pools []rest.Pool
		h.Call("GET /api/pools", nil, &pools)
		i := slices.IndexFunc(pools, func(p rest.Pool) bool { return p.Alias == template && p.Runtime == runtime && p.Ready > 0 })
		if i < 0 {
			return fmt.Errorf("the pools are %+v", pools)
		}
		pool = pools[i]
		return nil
	})
	return pool
}
