package bench

import (
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"cubby/internal/host/agentclient"
	"cubby/internal/host/runtime"
	"cubby/internal/host/runtime/container"
	"cubby/internal/host/runtime/hostenv"
	"cubby/internal/service/sandbox"
	"cubby/internal/util/ids"
)

const coldRunc = "cold runc run"

// coldRunc returns the trial of starting a container that runs "bash -lc true".
// Its root holds the sandbox's own shell and profile, and its spec is runc's default.
func (r *rig) coldRunc(from box) trial {
	if !r.wantsBaselines() {
		return skipped
	}
	_, err := exec.LookPath("runc")
	expect(err == nil, "the baseline needs runc: `apt-get install runc`")
	bundle := filepath.Join(r.dir, "runc")
	runc := func(args ...string) {
		cmd := exec.Command("runc", append([]string{"--root", filepath.Join(bundle, "state")}, args...)...)
		cmd.Dir = bundle
		output, err := cmd.CombinedOutput()
		expect(err == nil, "runc %s: %v: %s", args[0], err, output)
	}
	from.copyPrograms(filepath.Join(bundle, "rootfs"), "/bin/bash")
	runc("spec")
	var spec specs.Spec
	config := filepath.Join(bundle, "config.json")
	check(json.Unmarshal(must(os.ReadFile(config)), &spec))
	spec.Process.Terminal, spec.Process.Args = false, []string{"/bin/bash", "-lc", "true"}
	check(os.WriteFile(config, must(json.Marshal(spec)), 0o600))
	return timed(func() { runc("run", "cubby-bench-"+ids.New()) })
}

// bareProcesses is any limit that an echo stays under.
const bareProcesses = 1024

// bareRunc returns the trial of runc starting a sandbox's bundle, until the agent
// has run an echo. The mounts, network and cgroup are made off the clock,
// and no server, record, gateway or setting is involved.
func (r *rig) bareRunc(beside *server) trial {
	if !r.wantsBaselines() {
		return skipped
	}
	template, path := r.baseImage(beside)
	envs := must(hostenv.Open(filepath.Join(r.dir, "machines")))
	containers := container.New(envs)
	r.onClose(func() error { return errors.Join(containers.Close(), envs.Close()) })
	return func() time.Duration {
		var start time.Time
		spec := runtime.Options{
			ID: ids.New(), Binary: r.Binary, Image: path, Size: sandbox.DefaultSize, MaxProcesses: bareProcesses,
		}
		machine := must(containers.StartMarking(r.ctx, spec, func() { start = time.Now() }))
		var output strings.Builder
		agent := agentclient.New(machine.Link())
		err := agent.AwaitListening(r.ctx)
		if err == nil {
			err = agent.Run(r.ctx, agentclient.Command{
				Text: "echo hi", User: template.User, Dir: template.Workdir, Env: template.Env, Output: &output,
			})
		}
		took := time.Since(start)
		check(err, machine.Destroy())
		checkEcho(output.String())
		return took
	}
}
