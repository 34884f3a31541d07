package runsc

import (
	"errors"

	"golang.org/x/sys/unix"
	"gvisor.dev/gvisor/runsc/boot/procfs"
	"gvisor.dev/gvisor/runsc/config"

	"cubby/internal/host/runtime/gvisor"
	"cubby/internal/util/footprint"
)

const agentPID = 1

func oomKill(_ *config.Config, request gvisor.OOMKillRequest) error {
	kernel, resume, err := halt()
	if err != nil {
		return err
	}
	processes, err := kernel.ProcfsDump()
	groups := largestGroups(processes, request.Bytes)
	signal := func(signal unix.Signal) {
		for _, group := range groups {
			// A group may have ended by itself.
			_ = kernel.SignalProcessGroup(containerID, group, signal)
		}
	}
	// Stop the groups first, so that they allocate no more while the agent is told why they will be killed.
	signal(unix.SIGSTOP)
	defer signal(unix.SIGKILL)
	if err := errors.Join(err, resume()); err != nil {
		return err
	}
	respondAndWait(groups)
	return nil
}

func largestGroups(processes []procfs.ProcessProcfsDump, wanted int64) []int32 {
	sizes := map[int32]int64{}
	for _, process := range processes {
		sizes[process.Stat.PGID] += int64(process.Status.VMRSS) << 10
	}
	for _, process := range processes {
		if process.Status.PID == agentPID {
			delete(sizes, process.Stat.PGID)
		}
	}
	return footprint.Largest(sizes, wanted)
}
