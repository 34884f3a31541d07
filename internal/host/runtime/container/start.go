package container

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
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
	// heldFile is empty unless the container is frozen for more than its disk.
	heldFile = "held"
	pidFile  = "runc.pid"
)

// runcName must be no machine's id. On cgroup v2, runc takes the sibling of its own
// group that has this name for the container's, and refuses one that is in use.
const runcName = "sandbox"

// agentTasks is room for the agent's threads, beside the commands' processes.
const agentTasks = 512

// Start implements runtime.Runtime.
func (r *Runtime) Start(ctx context.Context, spec runtime.Options) (runtime.Machine, error) {
	return r.StartMarking(ctx, spec, func() {})
}

// StartMarking is Start that calls mark when the bundle, cgroup and network are
// made, and nothing is left but to execute runc. A baseline's clock starts there.
func (r *Runtime) StartMarking(ctx context.Context, spec runtime.Options, mark func()) (runtime.Machine, error) {
	if spec.Memory != "" {
		return nil, errNoMemory
	}
	if err := r.Check(ctx); err != nil {
		return nil, err
	}
	claimed, err := r.yard.Claim(spec, cgroup.Limits{
		CPUs:   spec.Size.CPUs,
		Memory: hostenv.MemoryCeiling(spec.Size),
		Tasks:  agentTasks + agentapi.ReserveProcesses + spec.MaxProcesses,
	})
	if err != nil {
		return nil, err
	}
	m := r.newMachine(claimed)
	maps.Copy(m.shares, spec.Shares)
	if err := r.start(ctx, m, spec, mark); err != nil {
		return nil, errors.Join(err, m.Destroy())
	}
	return m, nil
}

func (r *Runtime) start(ctx context.Context, m *machine, spec runtime.Options, mark func()) error {
	var made parts
	defer made.close()
	var making errgroup.Group
	making.Go(func() (err error) {
		made.network, err = m.Connect(link.Create)
		return err
	})
	making.Go(func() (err error) {
		if made.image, err = r.images.open(spec.Image); err == nil {
			err = m.makeDisk(ctx, spec)
		}
		return err
	})
	groups, err := m.Cgroup.MakeThreadGroups(spec.MaxProcesses, agentapi.ReserveProcesses)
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
		return m.enterBundle(&made)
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

// runRunc returns once runc has started the agent, and ended.
func (m *machine) runRunc(ctx context.Context, passed []*os.File, enterBundle func() error) error {
	runc, err := findRunc()
	if err != nil {
		return err
	}
	cmd := &exec.Cmd{
		Path: runc,
		// With --rootless, runc does without cgroups that it cannot write to.
		Args: []string{"runc", "--root", bundleDir + "/state", "--rootless=true", "run", "--detach", "--bundle", bundleDir,
			"--pid-file", filepath.Join(m.Dir, pidFile), "--preserve-fds", fmt.Sprint(len(passed)), runcName},
		Env:        []string{},
		Stderr:     m.Console,
		ExtraFiles: passed,
		// A Ctrl-C meant for the server must not reach it.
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
