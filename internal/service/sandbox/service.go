// Package sandbox is the lifecycle of sandboxes.
//
// The database says what should exist. A machine or a snapshot that no record names is garbage. Every change therefore
// makes the new thing, commits one record, and then drops the old thing, so that a crash at any point leaves either
// the old state or the new. The states and their transitions are in model/state.go.
//
// Lock order:
//
//	a sandbox's lock (Manager.locks), held for a whole change
//	  a snapshot's lock (machine.Host.extractions, pool.Warmer.locks)
//	    the host's startLock or saveLock, whose holder only tries sandboxes' locks and never waits for one
//	      Manager.mu, pool.Pools.mu, pool.Standby.mu or machine.Host.mu, under which nothing slow happens
//	        a machine's halts.mu
package sandbox

import (
	"context"
	"time"

	"cubby/internal/host/agentclient"
	"cubby/internal/model"
	"cubby/internal/storage/image/changes"
)

// Service is what can be done to sandboxes. A server stacks three implementations: policy checks a request against its
// caller's profile, the cluster's router sends it to the node that owns the sandbox, and Manager carries it out.
// A single server has no router.
type Service interface {
	// Create starts a sandbox. For a repeated request, the record holds only what the response to a create shows.
	Create(ctx context.Context, request CreateRequest) (model.Sandbox, error)
	// Connect makes sure that a sandbox runs, and reports whether it had to be resumed.
	Connect(ctx context.Context, project, id string, request ConnectRequest) (_ model.Sandbox, resumed bool, _ error)
	// Pause returns once the sandbox's state is on disk, or in a cluster's bucket. After an error the sandbox still runs.
	Pause(ctx context.Context, project, id string, request PauseRequest) error
	// DropMemory turns a paused sandbox into one that was paused with its files only.
	DropMemory(ctx context.Context, project, id string) error
	// Kill ends a sandbox in any state. When it returns, the code has stopped and the quota is free,
	// but the machine may still be being removed.
	Kill(ctx context.Context, project, id string) error
	// End is Kill for a reason, which the sandbox's log then names.
	End(ctx context.Context, project, id string, reason EndReason) error

	// Snapshot saves a running sandbox as a template build. The sandbox keeps running.
	Snapshot(ctx context.Context, project, id string, request SnapshotRequest) (model.Build, error)
	// Fork starts copies of a running sandbox, each with its memory and settings.
	Fork(ctx context.Context, project, id string, count int, timeout *time.Duration) ([]Fork, error)
	// Rollback replaces a sandbox's state with a snapshot's, and keeps its id and settings. After an error nothing has changed.
	Rollback(ctx context.Context, project, id string, to model.Source) (model.Sandbox, error)
	// Diff lists the files that have changed in a running or paused sandbox.
	Diff(ctx context.Context, project, id string, request DiffRequest) (changes.Report, error)

	// SetTimeout moves a running sandbox's deadline to that long from now, within its maximum lifetime.
	SetTimeout(ctx context.Context, project, id string, timeout time.Duration) error
	// SetRetention says how long a sandbox is kept after each pause. Zero is for ever.
	SetRetention(ctx context.Context, project, id string, retention time.Duration) error
	// SetEgress replaces what a running sandbox may reach.
	SetEgress(ctx context.Context, project, id string, egress model.Egress) error
	// SetForbidEmulation says whether a sandbox's later machines, and its forks, may run in software.
	SetForbidEmulation(ctx context.Context, project, id string, forbid bool) error

	Get(ctx context.Context, project, id string) (model.Sandbox, error)
	// Logs lists the events of a sandbox, which may have ended.
	Logs(ctx context.Context, project, id string, from time.Time, limit int) ([]model.Event, error)
	// Metrics returns a sandbox's samples of the last hour, ending with a fresh one.
	Metrics(ctx context.Context, project, id string) ([]Sample, error)
	// Agent returns a client of a sandbox's agent for the server's own use. It resumes a sandbox that wakes on traffic.
	Agent(ctx context.Context, record model.Sandbox) (*agentclient.Client, error)
	// IsRunning reports whether a sandbox has a working machine, or will get one again by itself.
	IsRunning(id string) bool
	// IsInterrupted reports whether a sandbox that ran on this host is halted, saved or moving, and will continue.
	IsInterrupted(id string) bool

	// MaxLifetime is the longest that a sandbox runs between two pauses.
	MaxLifetime() time.Duration
	// CheckRuntime says why no host can run a runtime.
	CheckRuntime(ctx context.Context, name string) error
	// Pools describes the pools of all hosts.
	Pools() []model.PoolCount
}
