package gvisor

import (
	"context"
	"errors"
	"os"

	"cubby/internal/host/runtime"
	"cubby/internal/host/runtime/cgroup"
	"cubby/internal/host/runtime/hostenv"
	"cubby/internal/host/runtime/link"
)

func (r *Runtime) Start(ctx context.Context, options runtime.Options) (runtime.Machine, error) {
	if options.Binary != r.config.OwnBinary {
		return r.startByDriver(ctx, options)
	}
	m, err := r.boot(options, options.Memory != "")
	if err != nil {
		return nil, err
	}
	return m.Start(ctx, options)
}

// Preboot implements runtime.Prebooter.
func (r *Runtime) Preboot(options runtime.Options) (runtime.Spare, error) {
	m, err := r.boot(options, true)
	if err != nil {
		return nil, err
	}
	return m, nil
}

// create returns a machine with no process yet, and its end of the link for the caller to close.
func (r *Runtime) create(options runtime.Options) (m *machine, guestNet *os.File, err error) {
	agentImage, err := r.agentImage(options.Binary)
	if err != nil {
		return nil, nil, err
	}
	r.writeSmallKernel()
	// Reaching either limit kills the whole machine, so both are above the limits that
	// the OOM watcher and the agent enforce. A guest process uses 2 or 3 host tasks.
	env, err := r.stateDir.Create(options, cgroup.Limits{
		CPUs:   options.Size.CPUs,
		Memory: ceiling(options.Size, peakHeap(options.Size)),
		Tasks:  512 + options.MaxProcesses*(2+options.Size.CPUs),
	})
	if err != nil {
		return nil, nil, err
	}
	m = &machine{Env: env, program: r.programFor(options.Binary), agentImage: agentImage, clones: &r.clones}
	if guestNet, err = m.CreateLink(link.Create); err != nil {
		return nil, nil, m.fail(err)
	}
	return m, guestNet, nil
}

// fail destroys a machine that did not start.
func (m *machine) fail(err error) error { return errors.Join(asLostFile(err), m.Destroy()) }

// boot returns a machine of the server's own build, whose kernel boots and then waits for Start.
func (r *Runtime) boot(options runtime.Options, restores bool) (*machine, error) {
	m, guestNet, err := r.create(options)
	if err != nil {
		return nil, err
	}
	defer guestNet.Close()
	m.kernel, err = r.config.Boot(BootOptions{
		Dir: m.Dir, Binary: m.program, Size: options.Size, Restores: restores, Network: guestNet,
		Console: m.Console, AgentImage: m.agentImage, Spawn: m.Cgroup.StartAfter, IsOneOfMany: true,
	})
	if err != nil {
		return nil, m.fail(err)
	}
	m.needsGofer = true
	return m, nil
}

// Start implements runtime.Spare.
func (m *machine) Start(ctx context.Context, options runtime.Options) (runtime.Machine, error) {
	err := m.startKernel(ctx, options)
	switch {
	case err == nil:
		return m, nil
	case ctx.Err() != nil:
		err = context.Cause(ctx)
	case errors.Is(err, ErrKernelExited):
		err = driverError(m.errorOutput(), err)
	default:
		err = driverError(err.Error(), err)
	}
	return nil, m.fail(err)
}

func (m *machine) startKernel(ctx context.Context, options runtime.Options) error {
	m.leaveClones = m.clones.add(options.Memory)
	if err := os.Symlink(options.Image, m.Path(ImageLink)); err != nil {
		return err
	}
	saved, err := savedShareNames(options.Memory)
	if err != nil {
		return err
	}
	pids := []int{m.kernel.PID()}
	var gofer *os.File
	if len(saved) > 0 {
		if err := m.makeShared(saved, options.Shares); err != nil {
			return err
		}
		var pid int
		if pid, gofer, err = m.kernel.StartGofer(); err != nil {
			return err
		}
		defer gofer.Close()
		pids, m.needsGofer = append(pids, pid), false
	}
	others := 0
	if options.Memory != "" {
		if err := options.AwaitChecked(); err != nil {
			return err
		}
		others = max(options.Siblings, m.clones.count(options.Memory)-1)
		if others > 0 {
			m.kernel.SharePages(m.clones.shareAbove / int64(others))
		}
	}
	if err := m.kernel.Start(ctx, options.Memory, gofer); err != nil {
		return err
	}
	if err := m.WriteJSON(hostenv.PIDsFile, pids); err != nil {
		return err
	}
	if err := m.watch(others > 0); err != nil || gofer != nil {
		return err
	}
	return m.Share(options.Shares)
}
