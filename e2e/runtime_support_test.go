package e2e

import (
	"fmt"
	"slices"
	"strings"

	"cubby/e2e/harness"
	"cubby/internal/proto/rest"
	"cubby/internal/util/ids"
)

// runsUnder requires a runtime, both on record and as the sandbox itself sees its kernel.
func (h *keyHolder) runsUnder(id, want string) {
	h.t.Helper()
	if got, seen := h.detail(id).Runtime, h.runtimeWith(h.run(id, "cat /proc/version")); got != want || seen != want {
		h.t.Errorf("want the runtime %s, got %s with the kernel of %s", want, got, seen)
	}
}

// runtimeWith names the runtime whose kernel has that /proc/version.
func (h *keyHolder) runtimeWith(version string) string {
	switch version = strings.TrimSpace(version); {
	case version == h.here("cat /proc/version"):
		return "container"
	case strings.Contains(version, "Debian"):
		return "microvm"
	case strings.HasPrefix(version, "Linux version"):
		return "gvisor"
	}
	return version
}

func (h *keyHolder) snapshot(id string, fields harness.JSON) (made rest.Snapshot) {
	h.t.Helper()
	h.call("POST /sandboxes/"+id+"/snapshots", fields, &made)
	return made
}

// newMount makes a volume, and gives the volumeMounts that put it at /data.
func (h *keyHolder) newMount() []harness.JSON {
	h.t.Helper()
	name := ids.New()
	h.call("POST /volumes", harness.JSON{"name": name, "sizeMB": 32}, nil)
	return []harness.JSON{{"name": name, "path": "/data"}}
}

func (h *keyHolder) gives(id, script, want string) {
	h.t.Helper()
	if got := h.run(id, script); got != want {
		h.t.Errorf("%s: got %q, want %q", script, got, want)
	}
}

// awaitPool waits until a template has a sandbox ready under a runtime.
func (h *keyHolder) awaitPool(template, runtime string) (pool rest.Pool) {
	h.t.Helper()
	harness.Eventually(h.t, func() error {
		var pools []rest.Pool
		h.call("GET /api/pools", nil, &pools)
		i := slices.IndexFunc(pools, func(p rest.Pool) bool { return p.Alias == template && p.Runtime == runtime && p.Ready > 0 })
		if i < 0 {
			return fmt.Errorf("the pools are %+v", pools)
		}
		pool = pools[i]
		return nil
	})
	return pool
}

// serviceFlags give a template a service that notes what it sees of a create's variables.
var serviceFlags = []string{"--start-cmd", `echo "up$SEEN" >>/tmp/service; sleep infinity`, "--ready-cmd", "test -s /tmp/service"}
