package bench

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"cubby/internal/client"
	"cubby/internal/util/ids"
)

const coldRunc = "cold runc run"

// coldRunc returns the trial of starting a container that runs "bash -lc true".
// Its root holds the sandbox's own shell and profile, and its spec is runc's default.
func (r *rig) coldRunc(ctx context.Context, from *client.Sandbox) (trial, error) {
	if _, err := exec.LookPath("runc"); err != nil {
		return nil, errors.New("the baseline needs runc: `apt-get install runc`")
	}
	bundle := filepath.Join(r.dir, "runc")
	runc := func(args ...string) error {
		cmd := exec.CommandContext(context.WithoutCancel(ctx), "runc",
			append([]string{"--root", filepath.Join(bundle, "state")}, args...)...)
		cmd.Dir = bundle
		if output, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("runc %s: %w: %s", args[0], err, output)
		}
		return nil
	}
	if err := copyPrograms(ctx, from, filepath.Join(bundle, "rootfs"), "/bin/bash"); err != nil {
		return nil, err
	}
	if err := runc("spec"); err != nil {
		return nil, err
	}
	var spec specs.Spec
	config := filepath.Join(bundle, "config.json")
	encoded, err := os.ReadFile(config)
	if err := errors.Join(err, json.Unmarshal(encoded, &spec)); err != nil {
		return nil, err
	}
	spec.Process.Terminal, spec.Process.Args = false, []string{"/bin/bash", "-lc", "true"}
	encoded, err = json.Marshal(spec)
	return timed(func() error { return runc("run", "cubby-bench-"+ids.New()) }),
		errors.Join(err, os.WriteFile(config, encoded, 0o600))
}
