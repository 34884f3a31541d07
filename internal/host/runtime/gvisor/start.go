package gvisor

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"cubby/internal/host/runtime"
	"cubby/internal/host/runtime/cgroup"
	"cubby/internal/host/runtime/hostenv"
	"cubby/internal/host/runtime/link"
)

func (r *Runtime) Start(ctx context.Context, options runtime.Options) (runtime.Machine, error) {
	// Reaching either limit kills the whole machine, so both are above the limits that
	// the OOM watcher and the agent enforce. A guest process uses 2 or 3 host tasks.
	env, err := r.stateDir.Create(options, cgroup.Limits{
		CPUs:   options.Size.CPUs,
		Memory: ceiling(options.Size, peakHeap(options.Size)),
		Tasks:  512 + options.MaxProcesses*(2+options.Size.CPUs),
	})
	if err != nil {
		return nil, err
	}
	m := &machine{Env: env}
	if err := m.start(ctx, options); err != nil {
		return nil, errors.Join(asLostFile(err), m.Destroy())
	}
	return m, nil
}

func (m *machine) start(ctx context.Context, options runtime.Options) error {
	// gVisor's kernel runs as nobody, and starts from here.
	err := errors.Join(
		os.Chmod(m.Dir, 0o711),
		os.Symlink(options.Image, filepath.Join(m.Dir, ImageLink)),
		os.Symlink(options.Binary, filepath.Join(m.Dir, BinaryLink)),
		m.makeShared(options))
	if err != nil {
		return err
	}
	guestNet, err := m.CreateLink(link.Create)
	if err != nil {
		return err
	}
	defer guestNet.Close()
	if err := m.launch(ctx, options, guestNet); err != nil {
		return err
	}
	return m.watch()
}

func (m *machine) launch(ctx context.Context, options runtime.Options, guestNet *os.File) error {
	nothing, err := hostenv.NewConsole(0)
	if err != nil {
		return err
	}
	defer nothing.Close()
	cmd := m.driver(VerbStart, StartRequest{Size: options.Size, Memory: options.Memory, AwaitCheck: options.Memory != ""})
	cmd.Stdin, cmd.Stdout, cmd.Stderr = nothing, nothing, m.Console
	cmd.ExtraFiles = []*os.File{guestNet}
	if options.Memory != "" {
		checked, err := signalCheck(options.AwaitChecked)
		if err != nil {
			return err
		}
		defer checked.Close()
		cmd.ExtraFiles = append(cmd.ExtraFiles, checked)
	}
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

// signalCheck returns the pipe to pass as the driver's CheckedFD.
func signalCheck(await func() error) (*os.File, error) {
	reader, writer, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	go func() {
		defer writer.Close()
		if await() == nil {
			_, _ = writer.Write([]byte{1}) // A driver that has exited has reported its own error.
		}
	}()
	return reader, nil
}
