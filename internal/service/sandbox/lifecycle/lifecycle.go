// Package lifecycle wires a sandbox.Manager to the parts beneath it, in the same way for the server and for tests.
package lifecycle

import (
	"context"
	"time"

	"cubby/internal/host/capacity"
	"cubby/internal/host/machine"
	"cubby/internal/host/pool"
	"cubby/internal/service/sandbox"
	"cubby/internal/storage/artifact"
	"cubby/internal/storage/artifact/remote"
	"cubby/internal/storage/db"
	"cubby/internal/storage/image"
	"cubby/internal/storage/snapstore"
	"cubby/internal/storage/volume"
	"cubby/internal/util/workgroup"
)

type Config struct {
	DB        *db.Store
	Snapshots *snapstore.Store
	Images    *image.Store
	// Remote is nil on a single server.
	Remote   *remote.Store
	Volumes  *volume.Manager
	Capacity *capacity.Ledger
	Runtimes machine.Runtimes
	StateDir machine.StateDir
	Gateway  machine.Gateway
	Fence    machine.Fence

	DefaultLifetime, MaxLifetime, StandbyTime time.Duration
	MaxProcesses                              int
	SleepAfter                                time.Duration
	PoolLimits                                pool.Limits
	ReserveDisks, Preboot                     bool
	CacheBytes                                int64
}

// Stack is one host's parts, from the bottom up.
type Stack struct {
	Config
	Work      *workgroup.Group
	Artifacts *artifact.Store
	Host      *machine.Host
	Warmer    *pool.Warmer
	Pools     *pool.Pools
	Manager   *sandbox.Manager
}

// New starts nothing: that is for Manager.Start, and Manager.Close stops it all.
func New(ctx context.Context, c Config) *Stack {
	work := workgroup.New(ctx)
	artifacts := artifact.New(artifact.Config{
		DB: c.DB, Snapshots: c.Snapshots, Images: c.Images, Remote: c.Remote, CacheBytes: c.CacheBytes, Work: work,
	})
	host := machine.NewHost(machine.Config{
		Runtimes: c.Runtimes, StateDir: c.StateDir, Artifacts: artifacts, Snapshots: c.Snapshots, Images: c.Images,
		Capacity: c.Capacity, Volumes: c.Volumes, Gateway: c.Gateway, Fence: c.Fence, Work: work,
		MaxProcesses: c.MaxProcesses, ReserveDisks: c.ReserveDisks, Preboot: c.Preboot,
	})
	warmer := pool.NewWarmer(pool.WarmerConfig{
		Host: host, Runtimes: c.Runtimes, Snapshots: c.Snapshots, Work: work, MaxProcesses: c.MaxProcesses,
	})
	// The pools come first, so that their machines are evicted before those on standby.
	pools := pool.New(pool.Config{
		Limits: c.PoolLimits,
		Host:   host, Artifacts: artifacts, Images: c.Images, Snapshots: c.Snapshots, Warmer: warmer, Work: work,
	})
	standby := pool.NewStandby(host, work, c.StandbyTime)
	manager := sandbox.NewManager(sandbox.Config{
		DB: c.DB, Artifacts: artifacts, Snapshots: c.Snapshots, Images: c.Images, Host: host, Runtimes: c.Runtimes,
		Pools: pools, Warmer: warmer, Standby: standby, Work: work, DefaultLifetime: c.DefaultLifetime,
		MaxLifetime: c.MaxLifetime, SleepAfter: c.SleepAfter,
	})
	return &Stack{Config: c, Work: work, Artifacts: artifacts, Host: host, Warmer: warmer, Pools: pools, Manager: manager}
}
