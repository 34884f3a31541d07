package server

import (
	"context"

	"cubby/internal/host/runtime"
	"cubby/internal/host/runtime/container"
	"cubby/internal/host/runtime/gvisor"
	"cubby/internal/host/runtime/hostenv"
	"cubby/internal/host/runtime/microvm"
	"cubby/internal/model"
	"cubby/internal/service/template/base"
	"cubby/internal/storage/image"
	"cubby/internal/storage/snapstore"
)

// openRuntimes returns every runtime, also those that this host cannot run: they say why when they are used.
func (s *Server) openRuntimes(
	images *image.Store, snapshots *snapstore.Store,
) (*hostenv.StateDir, map[string]runtime.Runtime, error) {
	stateDir, err := hostenv.Open(s.path(machinesDir))
	if err != nil {
		return nil, nil, err
	}
	s.onClose(stateDir.Close)
	gVisor, err := gvisor.Open(stateDir)
	if err != nil {
		return nil, nil, err
	}
	s.onClose(gVisor.Close)
	containers := container.New(stateDir)
	s.onClose(containers.Close)
	vms, err := microvm.Open(stateDir, microvm.Config{
		Dir: s.path(microvm.DirName), AllowEmulation: s.config.AllowEmulation, Kernel: kernelSource(images, snapshots),
	})
	if err != nil {
		return nil, nil, err
	}
	s.onClose(vms.Close)
	return stateDir, map[string]runtime.Runtime{model.GVisor: gVisor, model.Container: containers, model.MicroVM: vms}, nil
}

// kernelSource returns a function that fetches the microVMs' Linux kernel. It pins the kernel against garbage collection.
func kernelSource(images *image.Store, snapshots *snapstore.Store) func(context.Context) (string, error) {
	if digest, ok := base.LookupKernel(images); ok {
		snapshots.Pin(digest)
	}
	return func(ctx context.Context) (string, error) {
		digest, err := base.Kernel(ctx, images)
		if err != nil {
			return "", err
		}
		snapshots.Pin(digest)
		return images.Path(digest), nil
	}
}
