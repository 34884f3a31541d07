package server

import (
	"context"
	"fmt"
	"time"

	"cubby/internal/cluster/router"
	"cubby/internal/host/capacity"
	"cubby/internal/host/machine"
	"cubby/internal/model"
	"cubby/internal/server/backup/verify"
	"cubby/internal/service/sandbox"
	"cubby/internal/service/sandbox/lifecycle"
	"cubby/internal/service/template"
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
		s.member.router = router.New(router.Config{
			Node: node, Local: local.Manager, Host: local.Host, Runtimes: config.Runtimes, Pools: local.Pools,
			Capacity: config.Capacity, Volumes: config.Volumes, Work: local.Work,
		})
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
		MaxProcesses:    s.config.MaxProcesses,
		MaxDemandPool:   2 * s.config.PoolSize,
		ReserveDisks:    s.config.ReserveDisks,
		CacheBytes:      int64(s.config.Cluster.CacheMB) << 20,
	}
	images, err := image.Open(s.path(imagesDir))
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
	if config.Volumes, err = volume.Open(ctx, s.store, s.path(volumesDir), s.config.VolumeSizeMB); err != nil {
		return config, err
	}
	s.volumes = config.Volumes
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
		config.Cluster = &template.Cluster{DB: node.Store, Arch: node.Platform.Arch, Interval: node.Interval()}
	}
	templates, err := template.Start(ctx, config)
	if err != nil {
		return err
	}
	s.onClose(func() error { templates.Close(); return nil })
	s.templates = templates
	return nil
}

func (s *Server) newVerifier() *verify.Checker {
	local := s.lifecycle
	return verify.New(verify.Services{
		Store: s.store, Artifacts: local.Artifacts, Snapshots: local.Snapshots, Images: local.Images, Warmer: local.Warmer,
		Templates: s.templates, Tasks: s.tasks, Volumes: s.volumes,
		Cluster: s.node, Remote: local.Remote,
	})
}
