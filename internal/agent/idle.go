package agent

import (
	"context"
	"os"
	"slices"

	"connectrpc.com/connect"

	"cubby/internal/agent/procfs"
	"cubby/internal/proto/controlpb"
)

// Idle reports whether nothing would happen in the sandbox before its next request, so that the host may save it.
func (s *server) Idle(
	context.Context, *connect.Request[controlpb.IdleRequest],
) (*connect.Response[controlpb.IdleResponse], error) {
	// A watched directory of a volume could be removed meanwhile, and the saved memory then not be restored.
	idle := !s.files.IsWatching()
	// One scan misses a process that forks and exits under it, as a daemon does.
	for range 2 {
		idle = idle && !hasUserProcess(procfs.List(), os.Getpid(), s.interpreter.UnusedKernels())
	}
	return connect.NewResponse(&controlpb.IdleResponse{Idle: idle}), nil
}

// hasUserProcess reports whether the agent has any descendant besides its own helpers. Orphans become the
// agent's children, so one generation tells; the threads of a microVM's kernel descend from neither.
func hasUserProcess(all []procfs.Process, agent int, helpers []int) bool {
	return slices.ContainsFunc(all, func(process procfs.Process) bool {
		return process.Parent == agent && !slices.Contains(helpers, process.Pid) || slices.Contains(helpers, process.Parent)
	})
}
