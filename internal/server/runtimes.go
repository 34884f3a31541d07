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

// openRuntimes gives every runtime, also those that this host cannot run: they say why when they are asked for.
func (s *Server) openRuntimes(images *image.Store, kept *snapstore.Store) (*hostenv.StateDir, map[string]runtime.Runtime, error) {
	yard, err := hostenv.Open(s.path(machinesDir))
	if err != nil {
		return nil, nil, err
	}
	s.onClose(yard.Close)
	sentries, err := gvisor.Open(yard)
	if err != nil {
		return nil, nil, err
	}
	s.onClose(sentries.Close)
	containers := container.New(yard)
	s.onClose(containers.Close)
	vms, err := microvm.Open(yard, microvm.Config{Dir: s.path(microvm.DirName), AllowEmulation: s.config.AllowEmulation, Kernel: kernelSource(images, kept)})
	if err != nil {
		return nil, nil, err
	}
	s.onClose(vms.Close)
	return yard, map[string]runtime.Runtime{model.GVisor: sentries, model.Container: containers, model.MicroVM: vms}, nil
}

// kernelSource keeps a kernel that has been fetched from being collected, however long it goes unused.
func kernelSource(images *image.Store, kept *snapstore.Store) func(context.Context) (string, error) {
	if digest, ok := base.LookupKernel(images); ok {
		kept.Pin(digest)
	}
	return func(ctx context.Context) (string, error) {
		digest, err := base.Kernel(ctx, images)
		if err != nil {
			return "", err
		}
		kept.Pin(digest)
		return images.Path(digest), nil
	}
}
