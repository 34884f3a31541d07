package agent

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"os"
	"slices"

	"connectrpc.com/connect"
	"golang.org/x/sys/unix"

	"cubby/internal/agent/procfs"
	"cubby/internal/agent/rpc"
	"cubby/internal/agent/settings"
	"cubby/internal/agent/spawn"
	"cubby/internal/proto/controlpb"
	"cubby/internal/util/layer"
)

// Init replaces the sandbox-wide settings.
func (s *server) Init(ctx context.Context, req *controlpb.InitRequest) (*controlpb.InitResponse, error) {
	values := settings.Values{Env: req.GetEnv(), User: req.GetDefaultUser(), Workdir: req.GetDefaultWorkdir()}
	if err := s.settings.Replace(values); err != nil {
		return nil, err
	}
	if err := s.spawner.LimitProcesses(req.GetMaxProcesses()); err != nil {
		return nil, connect.NewError(connect.CodeFailedPrecondition, err)
	}
	if err := writeCertificates(s.root, req.GetCertificates(), req.GetNetworkFiles()); err != nil {
		// A sandbox that has filled that directory must still resume.
		slog.Warn("cannot write the certificates of the network", "error", err)
	}
	if req.GetRestored() {
		s.peers.closeOthers(ctx)
	}
	// A new or resumed sandbox is about to get its first request.
	s.trimmer.Postpone()
	return &controlpb.InitResponse{}, nil
}

// Usage reports how full the sandbox's disk is.
func (s *server) Usage(context.Context, *controlpb.UsageRequest) (*controlpb.UsageResponse, error) {
	used, total, err := diskUsage(s.root)
	if err != nil {
		return nil, connect.NewError(connect.CodeInternal, err)
	}
	return &controlpb.UsageResponse{DiskUsed: used, DiskTotal: total}, nil
}

// KillForMemory kills the process groups that the host's OOM watcher has picked.
func (s *server) KillForMemory(_ context.Context, req *controlpb.KillForMemoryRequest) (*controlpb.KillForMemoryResponse, error) {
	reason := spawn.MemoryLimitReason(req.GetLimitBytes())
	return &controlpb.KillForMemoryResponse{}, s.killGroups(req.GetProcessGroups(), reason)
}

// KillForHost kills process groups because the host, not the sandbox, is out of memory.
func (s *server) KillForHost(_ context.Context, req *controlpb.KillForHostRequest) (*controlpb.KillForHostResponse, error) {
	const reason = "out of memory: the host has none left, though the sandbox is within its limit"
	return &controlpb.KillForHostResponse{}, s.killGroups(req.GetProcessGroups(), reason)
}

func (s *server) killGroups(groups []int32, reason string) error {
	for _, group := range groups {
		if group <= 1 {
			return rpc.Invalid("%d is not the process group of any command", group)
		}
	}
	s.spawner.KillGroups(groups, reason)
	return nil
}

// Idle reports whether nothing would happen in the sandbox before its next request, so that the host may save it.
func (s *server) Idle(context.Context, *controlpb.IdleRequest) (*controlpb.IdleResponse, error) {
	// A watched directory of a volume could be removed meanwhile, and the saved memory then not be restored.
	idle := !s.files.IsWatching()
	// One scan misses a process that forks and exits under it, as a daemon does.
	for range 2 {
		idle = idle && !hasUserProcess(procfs.List(), os.Getpid(), s.interpreter.UnusedKernels())
	}
	return &controlpb.IdleResponse{Idle: idle}, nil
}

// hasUserProcess reports whether the agent has any descendant besides its own helpers. Orphans become the
// agent's children, so one generation tells; the threads of a microVM's kernel descend from neither.
func hasUserProcess(all []procfs.Process, agent int, helpers []int) bool {
	return slices.ContainsFunc(all, func(process procfs.Process) bool {
		return process.Parent == agent && !slices.Contains(helpers, process.Pid) || slices.Contains(helpers, process.Parent)
	})
}

// applyLayer serves PUT /layer, which restores a filesystem snapshot into a newly booted sandbox.
func (s *server) applyLayer(w http.ResponseWriter, r *http.Request) {
	switch err := layer.Apply(s.root, r.Body); {
	case err == nil:
		if s.vmKernel != nil {
			// The host is about to delete its copy of the layer, and cannot flush a VM's page cache.
			unix.Sync()
		}
		w.WriteHeader(http.StatusNoContent)
	case errors.Is(err, unix.ENOSPC):
		http.Error(w, err.Error(), http.StatusInsufficientStorage)
	default:
		http.Error(w, err.Error(), http.StatusUnprocessableEntity)
	}
}
