package bench

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"

	"connectrpc.com/connect"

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
func (r *rig) baseImage(ctx context.Context, of *server) (image.Image, string, error) {
	dir := filepath.Join(r.dir, "images")
	image.Share(filepath.Join(of.dataDir, "images"), dir)
	images, err := image.Open(dir)
	if err != nil {
		return image.Image{}, "", err
	}
	made, err := base.Build(ctx, images, base.Options{Project: project.Default}, func(string) {})
	if err != nil {
		return image.Image{}, "", err
	}
	return made, images.Path(made.Digest), nil
}

func (r *rig) newRunscBaseline(ctx context.Context, beside *server) (*runscBaseline, error) {
	_, path, err := r.baseImage(ctx, beside)
	if err != nil {
		return nil, err
	}
	baseline := &runscBaseline{rig: r, image: path, snapshot: filepath.Join(r.dir, "snapshot")}
	first, err := baseline.prepare()
	if err != nil {
		return nil, err
	}
	if err := first.start(ctx, "run"); err != nil {
		return nil, err
	}
	if _, err := first.agent.Control.Warm(ctx, connect.NewRequest(&controlpb.WarmRequest{})); err != nil {
		return nil, err
	}
	return baseline, errors.Join(first.checkpoint(baseline.snapshot), first.remove())
}

// bareMachine has its folder, network and cgroup made ahead, off the clock.
type bareMachine struct {
	binary   string
	dir      string
	group    cgroup.Group
	guestNet *os.File
	network  *link.Link
	agent    *agentclient.Client
	remove   func() error
}

func (k *runscBaseline) prepare() (*bareMachine, error) {
	id := ids.New()
	m := &bareMachine{binary: k.rig.Binary, dir: filepath.Join(k.rig.dir, id), group: k.rig.group.Child(id)}
	if err := runsc.WriteBareBundle(m.dir, k.image, k.rig.Binary, sandbox.DefaultSize); err != nil {
		return nil, err
	}
	pin := filepath.Join(m.dir, "net")
	network, guestNet, err := link.Create(pin)
	if err != nil {
		return nil, err
	}
	m.guestNet, m.network, m.agent = guestNet, network, agentclient.New(network)
	m.remove = sync.OnceValue(func() error {
		network.Close()
		return errors.Join(guestNet.Close(), m.group.Destroy())
	})
	k.rig.onClose(m.remove)
	return m, errors.Join(link.Unpin(pin), m.group.MakeUnlimited())
}

func (m *bareMachine) runsc(args ...string) error {
	// A file of its own, since gVisor changes the owner of its standard streams.
	console, err := os.Create(filepath.Join(m.dir, "console"))
	if err != nil {
		return err
	}
	defer console.Close()
	cmd := &exec.Cmd{
		Path: m.binary, Dir: m.dir, Stdin: console, Stdout: console, Stderr: console, ExtraFiles: []*os.File{m.guestNet},
	}
	cmd.Args, cmd.Env = runsc.BareCommand(args...)
	if err = m.group.Start(cmd); err == nil {
		err = cmd.Wait()
	}
	if err != nil {
		output, _ := os.ReadFile(console.Name())
		return fmt.Errorf("runsc %s: %w: %s", args[0], err, output)
	}
	return nil
}

// start returns at the agent's first response.
func (m *bareMachine) start(ctx context.Context, args ...string) error {
	if err := m.runsc(append(args, "--detach")...); err != nil {
		return err
	}
	return m.agent.AwaitListening(ctx)
}

func (m *bareMachine) restore(ctx context.Context, snapshot string) error {
	return m.start(ctx, "restore", "--background", "--image-path="+snapshot)
}

func (m *bareMachine) checkpoint(snapshot string) error {
	return m.runsc("checkpoint", "--leave-running", "--compression=none", "--image-path="+snapshot)
}
