package bench

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"cubby/internal/host/runtime/hostenv"
	"cubby/internal/model"
)

// serverWithPools returns once one sandbox of the base template waits under each runtime.
func (r *rig) serverWithPools(ctx context.Context, runtimes ...string) (*server, error) {
	// Only a profile can fix the size of another runtime's pool.
	config, profiles := filepath.Join(r.dir, "cubby.yaml"), "profiles:\n"
	for _, name := range runtimes {
		profiles += fmt.Sprintf("  %s: {runtime: %[1]s, pool-size: 1}\n", name)
	}
	if err := os.WriteFile(config, []byte(profiles), 0o600); err != nil {
		return nil, err
	}
	s := r.newServer(ctx, "--pool-size=0", "--overcommit=1000", "--config="+config)
	if r.MicroVM == Emulated && slices.Contains(runtimes, model.MicroVM) {
		s.flags, s.confine = append(s.flags, "--allow-emulation"), hideKVM
	}
	if err := s.start(ctx); err != nil {
		return nil, err
	}
	for _, name := range runtimes {
		if _, err := s.PrepareForRuntime(ctx, "base", name, func(string) {}); err != nil {
			return nil, err
		}
	}
	return s, s.awaitPools(ctx)
}

func (s *server) checkNoMisses(ctx context.Context) error {
	pools, err := s.Pools(ctx)
	for _, pool := range pools {
		if pool.Misses > 0 {
			return fmt.Errorf("%d creates found the pool empty", pool.Misses)
		}
	}
	return err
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
