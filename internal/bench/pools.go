package bench

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"cubby/internal/host/runtime/hostenv"
	"cubby/internal/model"
	"cubby/internal/util/wait"
)

// serverWithPools returns once one sandbox of the base template waits under each runtime.
func (r *rig) serverWithPools(runtimes ...string) *server {
	// Only a profile can fix the size of another runtime's pool.
	config, profiles := filepath.Join(r.dir, "cubby.yaml"), "profiles:\n"
	for _, name := range runtimes {
		profiles += fmt.Sprintf("  %s: {runtime: %[1]s, pool-size: 1}\n", name)
	}
	check(os.WriteFile(config, []byte(profiles), 0o600))
	s := r.newServer("--pool-size=0", "--overcommit=1000", "--config="+config)
	if r.MicroVM == Emulated && slices.Contains(runtimes, model.MicroVM) {
		s.flags, s.confine = append(s.flags, "--allow-emulation"), hideKVM
	}
	s.start()
	for _, name := range runtimes {
		must(s.Prepare(r.ctx, "base", name, func(string) {}))
	}
	s.awaitPools()
	return s
}

// awaitPools returns once every pool is full.
func (s *server) awaitPools() {
	for {
		full := true
		for _, pool := range must(s.Pools(s.ctx)) {
			expect(pool.Error == "", "%s", pool.Error)
			full = full && pool.Ready >= pool.Target
		}
		if full {
			return
		}
		check(wait.For(s.ctx, pollInterval))
	}
}

func (s *server) checkNoMisses() {
	for _, pool := range must(s.Pools(s.ctx)) {
		expect(pool.Misses == 0, "%d creates found the pool empty", pool.Misses)
	}
}

// hideKVM keeps the label true: a server that may emulate still prefers a KVM that works.
func hideKVM() error {
	const device = "/dev/kvm"
	if _, err := os.Stat(device); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err := hostenv.UnshareMounts(); err != nil {
		return err
	}
	// The mount allows no devices, so opening it fails.
	return hostenv.BindReadOnly(os.DevNull, device)
}
