package gvisor

import (
	"context"
	"errors"
	"os"

	"cubby/internal/host/runtime"
	"cubby/internal/host/runtime/hostenv"
)

// startByDriver restores memory that another build has saved.
func (r *Runtime) startByDriver(ctx context.Context, options runtime.Options) (runtime.Machine, error) {
	m, guestNet, err := r.create(options)
	if err != nil {
		return nil, err
	}
	defer guestNet.Close()
	err = m.runStartDriver(ctx, options, guestNet)
	if err == nil {
		err = m.watch(false)
	}
	if err != nil {
		return nil, m.fail(err)
	}
	return m, nil
}

func (m *machine) runStartDriver(ctx context.Context, options runtime.Options, guestNet *os.File) error {
	saved, err := savedShareNames(options.Memory)
	if err != nil {
		return err
	}
	err = errors.Join(
		// The first release's kernel starts from here, as nobody.
		os.Chmod(m.Dir, 0o711),
		os.Symlink(options.Image, m.Path(ImageLink)),
		os.Symlink(options.Binary, m.Path(BinaryLink)),
		m.makeShared(saved, options.Shares))
	if err != nil {
		return err
	}
	if err := options.AwaitChecked(); err != nil {
		return err
	}
	nothing, err := hostenv.NewConsole(0)
	if err != nil {
		return err
	}
	defer nothing.Close()
	cmd := m.driver(VerbStart, StartRequest{Size: options.Size, Memory: options.Memory, HadShares: len(saved) > 0})
	cmd.Stdin, cmd.Stdout, cmd.Stderr = nothing, nothing, m.Console
	cmd.ExtraFiles = []*os.File{guestNet, m.agentImage}
	if err := m.Cgroup.Start(cmd); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = cmd.Process.Kill() })()
	exit := cmd.Wait()
	switch {
	case exit == nil:
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	}
	return driverError(m.errorOutput(), exit)
}
