package server

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"cubby/internal/cluster/router"
	"cubby/internal/host/capacity"
	"cubby/internal/host/machine"
	"cubby/internal/host/runtime"
	"cubby/internal/host/runtime/container"
	"cubby/internal/host/runtime/gvisor"
	"cubby/internal/host/runtime/gvisor/runsc"
	"cubby/internal/host/runtime/hostenv"
	"cubby/internal/host/runtime/microvm"
	"cubby/internal/model"
	"cubby/internal/server/datadir"
	"cubby/internal/service/policy"
	"cubby/internal/service/sandbox"
	"cubby/internal/service/sandbox/lifecycle"
	"cubby/internal/service/template"
	"cubby/internal/service/template/base"
	"cubby/internal/storage/image"
	"cubby/internal/storage/snapstore"
	"cubby/internal/storage/volume"
	"cubby/internal/util/wait"
)

// startSandboxes opens the host's storage and runtimes, and starts the lifecycle on them.
func (s *Server) startSandboxes(ctx context.Context) error {
	config, err := s.openHost(ctx)
	if err != nil {
		return err
	}
	node := s.node
	if node != nil {
		config.Fence = node
		node.ShareVolumes(config.Volumes, s.member.remote)
	}
	local := lifecycle.New(ctx, config)
	s.lifecycle, s.sandboxes = local, local.Manager

	role := sandbox.Standalone(local.Manager)
	if node != nil {
		s.member.router = router.New(node, local)
		s.sandboxes, role = s.member.router, s.member.router
	}
	if err := local.Manager.Start(ctx, role); err != nil {
		return err
	}
	s.onClose(func() error { local.Manager.Close(); return nil })
	if node != nil {
		s.member.router.Start()
		s.onClose(s.drain)
		// The first pause then need not wait for this upload.
		ownBinary := model.MachineSpec{Snapshot: model.Snapshot{Binary: config.Snapshots.Binary}}
		local.Work.Go(func() { _ = local.Artifacts.Upload(local.Work.Context(), ownBinary) })
	}
	if err := config.Runtimes.Check(ctx, s.config.DefaultRuntime); err != nil {
		return fmt.Errorf("default-runtime: %w", err)
	}
	return nil
}

func (s *Server) openHost(ctx context.Context) (config lifecycle.Config, err error) {
	config = lifecycle.Config{
		DB:              s.store,
		Remote:          s.member.remote,
		Gateway:         machine.EgressGateway{Gateway: s.gateway},
		Fence:           machine.NoFence{},
		DefaultLifetime: s.config.DefaultLifetime,
		MaxLifetime:     s.config.MaxLifetime,
		StandbyTime:     s.config.StandbyTime,
		SleepAfter:      s.config.sleepAfter(),
		MaxProcesses:    s.config.MaxProcesses,
		PoolLimits:      s.config.poolLimits(),
		ReserveDisks:    s.config.ReserveDisks,
		Preboot:         s.config.PoolSize > 0,
		CacheBytes:      int64(s.config.Cluster.CacheMB) << 20,
	}
	images, err := image.Open(s.path(datadir.Images))
	if err != nil {
		return config, err
	}
	config.Images = images
	s.inBackground(ctx, func(ctx context.Context) {
		wait.NowAndEvery(ctx, time.Hour, func() { images.RecheckExpired(ctx) })
	})
	if config.Snapshots, err = snapstore.Open(s.config.DataDir); err != nil {
		return config, err
	}
	measure, err := capacity.OfHost(s.config.DataDir)
	if err != nil {
		return config, err
	}
	config.Capacity = capacity.NewLedger(measure, s.config.Overcommit)
	if config.Volumes, err = volume.Open(ctx, s.store, s.path(datadir.Volumes), s.config.VolumeSizeMB); err != nil {
		return config, err
	}
	s.onClose(config.Volumes.Close)
	config.StateDir, config.Runtimes, err = s.openRuntimes(images, config.Snapshots)
	return config, err
}

func (s *Server) startTemplates(ctx context.Context) error {
	local := s.lifecycle
	config := template.Config{
		Store:        s.store,
		Images:       local.Images,
		Artifacts:    local.Artifacts,
		Host:         local.Host,
		Runtimes:     local.Runtimes,
		Pools:        local.Pools,
		Warmer:       local.Warmer,
		Runtime:      s.config.DefaultRuntime,
		Registries:   s.gateway.Dialer.Transport(),
		BaseImage:    s.config.BaseImage,
		PoolSize:     s.config.PoolSize,
		PoolSizes:    s.config.PoolSizes,
		SizedPools:   poolsOf(s.config.Profiles),
		BuildAtStart: s.config.Prebuild,
		MaxBuilds:    s.config.MaxBuilds,
		BuildTimeout: s.config.BuildTimeout,
	}
	if node := s.node; node != nil {
		config.Cluster = &template.Cluster{DB: node.Store, Arch: node.Platform.Arch}
	}
	templates, err := template.Start(ctx, config)
	if err != nil {
		return err
	}
	s.onClose(func() error { templates.Close(); return nil })
	s.templates = templates
	return nil
}

func poolsOf(profiles policy.Set) (pools []template.SizedPool) {
	for _, each := range profiles {
		if each.PoolSize > 0 {
			pools = append(pools, template.SizedPool{
				Template: strings.ToLower(cmp.Or(each.Template, template.Base)), Runtime: each.Runtime, Size: each.Size,
				Count: each.PoolSize,
			})
		}
	}
	return pools
}

// openRuntimes returns every runtime, also those that this host cannot run: they say why when they are used.
func (s *Server) openRuntimes(
	images *image.Store, snapshots *snapstore.Store,
) (*hostenv.StateDir, map[string]runtime.Runtime, error) {
	stateDir, err := hostenv.Open(s.path(datadir.Machines))
	if err != nil {
		return nil, nil, err
	}
	s.onClose(stateDir.Close)
	gVisor, err := gvisor.Open(stateDir, gvisor.Config{
		OwnBinary: snapshots.BinaryPath(snapshots.Binary), SmallKernel: runsc.SmallKernel, Boot: runsc.Boot,
		ShareAbove: s.config.shareAbove(),
	})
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
