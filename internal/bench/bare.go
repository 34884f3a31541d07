package bench

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"cubby/internal/host/agentclient"
	"cubby/internal/host/runtime/cgroup"
	"cubby/internal/host/runtime/gvisor/runsc"
	"cubby/internal/host/runtime/link"
	"cubby/internal/proto/controlpb"
	"cubby/internal/service/project"
	"cubby/internal/service/sandbox"
	"cubby/internal/service/template/base"
	"cubby/internal/storage/image"
	"cubby/internal/util/ids"
)

const bareRunsc = "bare runsc"

// runscBaseline starts machines with gVisor's own commands: the same image, agent,
// spec and flags as Cubby's, and nothing else.
type runscBaseline struct {
	rig   *rig
	image string
	// snapshot is of a machine that has run one command, like a template's.
	snapshot string
}

// baseImage returns a server's base template, and the path of the very file that it runs.
func (r *rig) baseImage(of *server) (image.Image, string) {
	shareImages(of.dataDir, r.dir)
	images := must(image.Open(filepath.Join(r.dir, "images")))
	made := must(base.Build(r.ctx, images, base.Options{Project: project.Default}, func(string) {}))
	return made, images.Path(made.Digest)
}

func (r *rig) newRunscBaseline(beside *server) *runscBaseline {
	_, path := r.baseImage(beside)
	baseline := &runscBaseline{rig: r, image: path, snapshot: filepath.Join(r.dir, "snapshot")}
	first := baseline.prepare()
	first.start("run")
	must(first.agent.Control.Warm(r.ctx, &controlpb.WarmRequest{}))
	first.checkpoint(baseline.snapshot)
	check(first.remove())
	return baseline
}

// bareMachine has its folder, network and cgroup made ahead, off the clock.
type bareMachine struct {
	rig      *rig
	dir      string
	group    cgroup.Group
	guestNet *os.File
	network  *link.Link
	agent    *agentclient.Client
	remove   func() error
}

func (k *runscBaseline) prepare() *bareMachine {
	id := ids.New()
	m := &bareMachine{rig: k.rig, dir: filepath.Join(k.rig.dir, id), group: k.rig.group.Child(id)}
	check(runsc.WriteBareBundle(m.dir, k.image, k.rig.Binary, sandbox.DefaultSize))
	pin := filepath.Join(m.dir, "net")
	network, guestNet, err := link.Create(pin)
	check(err)
	m.guestNet, m.network, m.agent = guestNet, network, agentclient.New(network)
	m.remove = sync.OnceValue(func() error {
		network.Close()
		return errors.Join(guestNet.Close(), m.group.Destroy())
	})
	k.rig.onClose(m.remove)
	check(link.Unpin(pin), m.group.MakeUnlimited())
	return m
}

// trial times the start of a new machine, and then removes the machine and tempPaths.
func (k *runscBaseline) trial(start func(*bareMachine), tempPaths ...string) trial {
	return func() time.Duration {
		m := k.prepare()
		took := timed(func() { start(m) })()
		check(m.remove())
		for _, path := range tempPaths {
			check(os.RemoveAll(path))
		}
		return took
	}
}

func (m *bareMachine) runsc(args ...string) {
	// A file of its own, since gVisor changes the owner of its standard streams.
	console := must(os.Create(filepath.Join(m.dir, "console")))
	defer console.Close()
	cmd := &exec.Cmd{
		Path: m.rig.Binary, Dir: m.dir, Stdin: console, Stdout: console, Stderr: console, ExtraFiles: []*os.File{m.guestNet},
	}
	cmd.Args, cmd.Env = runsc.BareCommand(args...)
	check(m.group.Start(cmd))
	if err := cmd.Wait(); err != nil {
		output, _ := os.ReadFile(console.Name())
		check(fmt.Errorf("runsc %s: %w: %s", args[0], err, output))
	}
}

// start returns at the agent's first response.
func (m *bareMachine) start(args ...string) {
	m.runsc(append(args, "--detach")...)
	check(m.agent.AwaitListening(m.rig.ctx))
}

func (m *bareMachine) restore(snapshot string) {
	m.start("restore", "--background", "--image-path="+snapshot)
}

func (m *bareMachine) checkpoint(snapshot string) {
	m.runsc("checkpoint", "--leave-running", "--compression=none", "--image-path="+snapshot)
}

func (m *bareMachine) shell(script string) string {
	var output strings.Builder
	err := m.agent.Run(m.rig.ctx, agentclient.Command{Text: script, Output: &output})
	expect(err == nil, "%v: %s", err, output.String())
	return output.String()
}
