package container

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"syscall"

	"golang.org/x/sync/errgroup"

	"cubby/internal/host/runtime"
	"cubby/internal/host/runtime/cgroup"
	"cubby/internal/host/runtime/hostenv"
	"cubby/internal/host/runtime/link"
	"cubby/internal/proto/agentapi"
)

// Names in a machine's folder.
const (
	diskFile = "disk.ext4"
	idsFile  = "ids.json"
	// heldFile is empty unless the container is frozen for a reason other than its disk.
	heldFile = "held"
	pidFile  = "runc.pid"
)

// runcName must differ from every machine's id. On cgroup v2, runc treats the sibling
// group with this name as the container's, and fails if that group is in use.
const runcName = "sandbox"

// agentTasks is the allowance for the agent's threads, on top of the commands' processes.
const agentTasks = 512

func (r *Runtime) Start(ctx context.Context, options runtime.Options) (runtime.Machine, error) {
	return r.StartMarking(ctx, options, func() {})
}

// StartMarking is Start, but calls mark just before executing runc, when the bundle,
// cgroup and network are ready. The benchmark's baseline starts its clock there.
func (r *Runtime) StartMarking(ctx context.Context, options runtime.Options, mark func()) (runtime.Machine, error) {
	if options.Memory != "" {
		return nil, errNoMemory
	}
	if err := r.Check(ctx); err != nil {
		return nil, err
	}
	env, err := r.stateDir.Create(options, cgroup.Limits{
		CPUs:   options.Size.CPUs,
		Memory: hostenv.MemoryCeiling(options.Size),
		Tasks:  agentTasks + agentapi.ReserveProcesses + options.MaxProcesses,
	})
	if err != nil {
		return nil, err
	}
	m := r.newMachine(env)
	maps.Copy(m.shares, options.Shares)
	if err := r.start(ctx, m, options, mark); err != nil {
		return nil, errors.Join(err, m.Destroy())
	}
	return m, nil
}

func (r *Runtime) start(ctx context.Context, m *machine, options runtime.Options, mark func()) error {
	var image, network *os.File
	defer func() { image.Close(); network.Close() }()
	var making errgroup.Group
	making.Go(func() (err error) {
		network, err = m.CreateLink(link.Create)
		return err
	})
	making.Go(func() (err error) {
		if image, err = r.images.open(options.Image); err == nil {
			err = m.makeDisk(ctx, options)
		}
		return err
	})
	groups, err := m.Cgroup.MakeThreadGroups(options.MaxProcesses, agentapi.ReserveProcesses)
	for _, file := range groups {
		defer file.Close()
	}
	if err := errors.Join(err, making.Wait()); err != nil {
		return err
	}
	// Nothing is written back before the agent has had a request.
	making.Go(m.reserveMargin)
	err = m.runRunc(ctx, groups, func() error {
		defer mark()
		return m.enterBundle(image, network)
	})
	if err := errors.Join(err, making.Wait()); err != nil {
		return err
	}
	var pid int
	if err := m.ReadJSON(pidFile, &pid); err != nil {
		return err
	}
	if err := m.WriteJSON(hostenv.PIDsFile, []int{pid}); err != nil {
		return err
	}
	return m.watch()
}

// runRunc returns once runc has started the agent and exited.
func (m *machine) runRunc(ctx context.Context, passed []*os.File, enterBundle func() error) error {
	runc, err := findRunc()
	if err != nil {
		return err
	}
	cmd := &exec.Cmd{
		Path: runc,
		// With --rootless, runc does without cgroups that it cannot write to.
		Args: []string{"runc", "--root", bundleDir + "/state", "--rootless=true", "run", "--detach", "--bundle", bundleDir,
			"--pid-file", m.Path(pidFile), "--preserve-fds", fmt.Sprint(len(passed)), runcName},
		Env:        []string{},
		Stderr:     m.Console,
		ExtraFiles: passed,
		// A Ctrl-C meant for the server must not reach runc.
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if err := m.Cgroup.StartAfter(enterBundle, cmd); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = cmd.Process.Kill() })()
	if err := cmd.Wait(); err != nil {
		return cmp.Or(context.Cause(ctx), fmt.Errorf("runc failed (%w): %s", err, hostenv.FirstLine(m.Console)))
	}
	return nil
}
