package bench

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"cubby/internal/host/agentclient"
	"cubby/internal/host/runtime"
	"cubby/internal/host/runtime/container"
	"cubby/internal/host/runtime/hostenv"
	"cubby/internal/service/sandbox"
	"cubby/internal/util/ids"
)

// bareProcesses is any limit that an echo stays under.
const bareProcesses = 1024

// bareRunc returns the trial of runc starting a sandbox's bundle, until the agent
// has run an echo. The mounts, network and cgroup are made off the clock,
// and no server, record, gateway or setting is involved.
func (r *rig) bareRunc(ctx context.Context, beside *server) (trial, error) {
	template, path, err := r.baseImage(ctx, beside)
	if err != nil {
		return nil, err
	}
	envs, err := hostenv.Open(filepath.Join(r.dir, "machines"))
	if err != nil {
		return nil, err
	}
	containers := container.New(envs)
	r.onClose(func() error { return errors.Join(containers.Close(), envs.Close()) })
	return func() (time.Duration, error) {
		var start time.Time
		spec := runtime.Options{
			ID: ids.New(), Binary: r.Binary, Image: path, Size: sandbox.DefaultSize, MaxProcesses: bareProcesses,
		}
		machine, err := containers.StartMarking(ctx, spec, func() { start = time.Now() })
		if err != nil {
			return 0, err
		}
		var output strings.Builder
		agent := agentclient.New(machine.Link())
		if err = agent.AwaitListening(ctx); err == nil {
			err = agent.Run(ctx, agentclient.Command{
				Text: "echo hi", User: template.User, Dir: template.Workdir, Env: template.Env, Output: &output,
			})
		}
		took := time.Since(start)
		if err == nil && output.String() != "hi\n" {
			err = fmt.Errorf("echo printed %q", output.String())
		}
		return took, errors.Join(err, machine.Destroy())
	}, nil
}
