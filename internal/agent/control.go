package agent

import (
	"context"
	"errors"
	"log/slog"
	"net/http"

	"connectrpc.com/connect"
	"golang.org/x/sys/unix"

	"cubby/internal/agent/rpc"
	"cubby/internal/agent/settings"
	"cubby/internal/proto/controlpb"
	"cubby/internal/util/layer"
)

// protocolVersion rises with each addition to what the control port serves.
const protocolVersion = 5

// Init replaces the sandbox-wide settings.
func (s *server) Init(ctx context.Context, req *connect.Request[controlpb.InitRequest]) (*connect.Response[controlpb.InitResponse], error) {
	values := settings.Values{Env: req.Msg.GetEnv(), User: req.Msg.GetDefaultUser(), Workdir: req.Msg.GetDefaultWorkdir()}
	if err := s.settings.Replace(values); err != nil {
		return nil, err
	}
	if err := s.spawner.LimitProcesses(req.Msg.GetMaxProcesses()); err != nil {
		return nil, connect.NewError(connect.CodeFailedPrecondition, err)
	}
	if err := furnishNetwork(s.root, req.Msg.GetCertificates(), req.Msg.GetNetworkFiles()); err != nil {
		// A sandbox that has filled that folder must still resume.
		slog.Warn("cannot write the certificates of the network", "error", err)
	}
	if req.Msg.GetRestored() {
		s.gate.closeOthers(ctx)
	}
	return connect.NewResponse(&controlpb.InitResponse{ProtocolVersion: protocolVersion}), nil
}

// Usage reports how full the sandbox's disk is.
func (s *server) Usage(context.Context, *connect.Request[controlpb.UsageRequest]) (*connect.Response[controlpb.UsageResponse], error) {
	used, total, err := diskUsage(s.root)
	if err != nil {
		return nil, connect.NewError(connect.CodeInternal, err)
	}
	return connect.NewResponse(&controlpb.UsageResponse{DiskUsed: used, DiskTotal: total}), nil
}

// KillForMemory kills the process groups that the host's memory guard has picked.
func (s *server) KillForMemory(_ context.Context, req *connect.Request[controlpb.KillForMemoryRequest]) (*connect.Response[controlpb.KillForMemoryResponse], error) {
	if err := checkGroups(req.Msg.GetProcessGroups()); err != nil {
		return nil, err
	}
	s.spawner.KillForMemory(req.Msg.GetProcessGroups(), req.Msg.GetLimitBytes())
	return connect.NewResponse(&controlpb.KillForMemoryResponse{}), nil
}

// KillForHost kills the process groups that the host has no memory for.
func (s *server) KillForHost(_ context.Context, req *connect.Request[controlpb.KillForHostRequest]) (*connect.Response[controlpb.KillForHostResponse], error) {
	if err := checkGroups(req.Msg.GetProcessGroups()); err != nil {
		return nil, err
	}
	s.spawner.KillGroups(req.Msg.GetProcessGroups(), "out of memory: the host has none left, though the sandbox is within its limit")
	return connect.NewResponse(&controlpb.KillForHostResponse{}), nil
}

func checkGroups(groups []int32) error {
	for _, group := range groups {
		if group <= 1 {
			return rpc.Errorf(connect.CodeInvalidArgument, "%d is not the process group of any command", group)
		}
	}
	return nil
}

// applyLayer serves PUT /layer, which puts a paused sandbox's files into a freshly booted one.
func (s *server) applyLayer(w http.ResponseWriter, r *http.Request) {
	switch err := layer.Apply(s.root, r.Body); {
	case err == nil:
		if s.kernel != nil {
			// The host cannot write back a virtual machine's cache, and is about to drop its own copy.
			unix.Sync()
		}
		w.WriteHeader(http.StatusNoContent)
	case errors.Is(err, unix.ENOSPC):
		http.Error(w, err.Error(), http.StatusInsufficientStorage)
	default:
		http.Error(w, err.Error(), http.StatusUnprocessableEntity)
	}
}
