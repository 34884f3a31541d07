package gvisor

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"cubby/internal/host/runtime"
	"cubby/internal/host/runtime/cgroup"
	"cubby/internal/host/runtime/link"
)

// Start implements runtime.Runtime.
func (r *Runtime) Start(ctx context.Context, spec runtime.Options) (runtime.Machine, error) {
	// Reaching either limit kills the whole machine, so they lie beyond the
	// ones that the guard and the agent enforce. A guest process takes 2 or 3 host tasks.
	claimed, err := r.yard.Claim(spec, cgroup.Limits{
		CPUs:   spec.Size.CPUs,
		Memory: ceiling(spec.Size, peakHeap(spec.Size)),
		Tasks:  512 + spec.MaxProcesses*(2+spec.Size.CPUs),
	})
	if err != nil {
		return nil, err
	}
	m := &machine{Env: claimed}
	if err := m.start(ctx, spec); err != nil {
		return nil, errors.Join(blameShare(err), m.Destroy())
	}
	return m, nil
}

func (m *machine) start(ctx context.Context, spec runtime.Options) error {
	// gVisor's kernel runs as nobody, and starts from here.
	err := errors.Join(
		os.Chmod(m.Dir, 0o711),
		os.Symlink(spec.Image, filepath.Join(m.Dir, ImageLink)),
		os.Symlink(spec.Binary, filepath.Join(m.Dir, BinaryLink)),
		m.makeShared(spec))
	if err != nil {
		return err
	}
	guestNet, err := m.Connect(link.Create)
	if err != nil {
		return err
	}
	defer guestNet.Close()
	if err := m.launch(ctx, spec, guestNet); err != nil {
		return err
	}
	return m.watch()
}
