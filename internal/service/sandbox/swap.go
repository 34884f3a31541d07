package sandbox

import (
	"fmt"
	"log/slog"
	"time"

	"cubby/internal/host/machine"
	"cubby/internal/model"
	"cubby/internal/util/metrics"
)

// An instance is its machine's Owner: the host swaps it out when memory is short.

func (i *instance) Status() machine.OwnerStatus {
	record := i.record()
	return machine.OwnerStatus{
		Busy:        i.manager.locks.IsHeld(record.ID),
		SavesMemory: i.manager.config.Runtimes.SavesMemory(record),
		HasRequests: i.activity.openRequests.Load() > 0,
		Idle:        time.Since(latest(i.activity.request.get(), i.activity.ran.get())),
		Age:         time.Since(i.activity.since),
	}
}

func (i *instance) SwapOut() error {
	return i.swapOut(true, "save", infoEvent(eventSwappedOut,
		"Saved to disk, since the host is short of memory; it carries on at its next request, or when there is room"))
}

func (i *instance) SwapOutFiles() bool {
	err := i.swapOut(false, "save_files", errorEvent(eventSwappedOut,
		"Saved with its files only, since the host is out of memory and no kill could free this sandbox's"))
	return err == nil && i.manager.instance(i.record().ID) != i
}

// HandleOOMKill tells the commands' clients, and the sandbox's log, that the commands passed its memory limit.
func (i *instance) HandleOOMKill(groups []int32) {
	m, record := i.manager, i.record()
	if m.instance(record.ID) != i {
		return
	}
	metrics.MemoryKill()
	i.machine.NotifyOOMKill(m.ctx, groups, record.Spec.Size)
	message := fmt.Sprintf("Out of memory: killed process groups %v; the sandbox's limit is %d MB", groups,
		record.Spec.Size.MemoryMB)
	m.config.Work.Go(func() { m.report(record, "memory_kill", message) })
}

func (i *instance) ReportHostKill(groups []int32) {
	message := fmt.Sprintf("The host is out of memory, and no sandbox could be saved to make room: killed "+
		"process groups %v", groups)
	i.manager.config.Work.Go(func() { i.manager.report(i.record(), "memory_kill", message) })
}

// swapOut skips a sandbox that is being changed, or has left this machine.
func (i *instance) swapOut(memory bool, action string, event model.Event) error {
	m, id := i.manager, i.record().ID
	unlock, ok := i.tryLock()
	if !ok {
		return nil
	}
	defer unlock()
	if err := m.pause(m.ctx, i, model.Suspended, memory, event); err != nil {
		slog.Warn("cannot save a sandbox to make room", "sandbox", id, "error", err)
		return err
	}
	metrics.HostMemoryAction(action)
	slog.Info(event.Message, "sandbox", id)
	if record, found := m.findSuspended(id); found {
		m.config.Work.Go(func() { m.node.ResumeLater(record, true) })
	}
	return nil
}
