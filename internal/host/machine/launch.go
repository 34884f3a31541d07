package machine

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"syscall"

	"cubby/internal/host/capacity"
	"cubby/internal/host/runtime"
	"cubby/internal/model"
	"cubby/internal/storage/volume"
	"cubby/internal/util/apierr"
	"cubby/internal/util/headroom"
	"cubby/internal/util/ids"
)

// Purpose says who waits for a machine.
type Purpose = capacity.Purpose

// The purposes of a machine that has never been used.
const ForClient, ForPool = capacity.ForClient, capacity.ForPool

// Launch starts a machine from a record's spec, and initializes it for that sandbox.
func (h *Host) Launch(ctx context.Context, record model.Sandbox, purpose Purpose) (*Machine, error) {
	return h.launch(ctx, record, h.need(record.Spec), purpose, func(m *Machine) error { return m.Init(ctx, record) })
}

// Unowned is the record to launch a machine with that is no sandbox's yet, and so has no network policy.
func Unowned(source model.Source, offline bool) model.Sandbox {
	record := model.Sandbox{Source: source}
	record.Settings.Network.Offline = offline
	return record
}

// launch starts a machine and sets it up. If either is aborted, it begins again.
func (h *Host) launch(
	ctx context.Context, record model.Sandbox, need capacity.Need, purpose Purpose, setUp func(*Machine) error,
) (*Machine, error) {
	if err := h.CheckStart(ctx, record.Spec); err != nil {
		return nil, err
	}
	return retryAborted(func() (*Machine, error) {
		m, err := h.start(ctx, record, need, purpose)
		if err != nil {
			return nil, err
		}
		if err := setUp(m); err != nil {
			m.Remove()
			return nil, err
		}
		return m, nil
	})
}

// start returns a machine whose agent runs, with the memory or the files of the spec's snapshot.
func (h *Host) start(ctx context.Context, record model.Sandbox, need capacity.Need, purpose Purpose) (*Machine, error) {
	ticket, err := h.admit(ctx, need, purpose)
	if err != nil {
		return nil, err
	}
	snapshot := record.Spec.Snapshot
	m := h.register(ids.New(), cmp.Or(snapshot.Binary, h.config.Snapshots.Binary), record.Spec, ticket)
	m.reclaim.lastFit.Store(need.Upfront.Memory)
	m.staleConnections, m.cpuFeatures = snapshot.HasMemory(), cmp.Or(record.Spec.Needs().Features, m.cpuFeatures)

	shares, err := m.leaseVolumes(ctx, record.Settings.Volumes, volume.Write)
	if err == nil {
		err = h.config.Artifacts.Fetch(ctx, record.Spec)
	}
	if err != nil {
		m.unregister()
		return nil, err
	}
	options := runtime.Options{
		ID:              m.ID,
		Binary:          h.config.Snapshots.BinaryPath(m.Binary),
		Image:           h.config.Images.Path(record.Spec.Image),
		Size:            record.Spec.Size,
		MaxProcesses:    h.config.MaxProcesses,
		Background:      purpose == ForPool,
		Promoted:        promotionOf(ctx),
		OnlyFiles:       purpose == capacity.ForFiles,
		Shares:          shares,
		ForbidEmulation: record.Settings.Trust.ForbidEmulation,
		ReserveDisk:     need.WholeDisk,
		OnReserved:      ticket.Reserved,
	}
	err = h.pending.run(ctx, purpose, func(ctx context.Context) error {
		started, err := h.startRuntime(ctx, m, record.Spec, options)
		if err != nil {
			m.unregister()
			return h.blameFullDisk(explainLostAtRestore(err, record.Settings.Volumes))
		}
		h.attach(m, started)
		m.markStarted(ticket, need)
		if err = m.loadFiles(ctx, snapshot); err != nil {
			m.Remove()
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return m, nil
}

// markStarted tells the capacity ledger once the machine's memory shows in the host's measurements.
func (m *Machine) markStarted(ticket capacity.Ticket, need capacity.Need) {
	// A larger memory is still being loaded well after the start.
	const loadedAtOnce = 128 << 20
	if need.Upfront.Memory < loadedAtOnce {
		ticket.Started()
		return
	}
	go func() {
		defer ticket.Started()
		m.awaitSteadyMemory()
	}()
}

// blameFullDisk explains a failed start, since a guest kernel that cannot write just dies.
func (h *Host) blameFullDisk(err error) error {
	room, measureErr := h.config.Capacity.Room()
	_, isRefusal := errors.AsType[*apierr.Error](err)
	isFull := errors.Is(err, syscall.ENOSPC) || measureErr == nil && room.Free.Disk < headroom.Bytes
	if !isFull || isRefusal || errors.Is(err, context.Canceled) {
		return err
	}
	// The runtime's own words name files of the host.
	slog.Warn("a machine did not start on a full disk", "error", err)
	return apierr.Explain(syscall.ENOSPC, "the sandbox cannot start until some of the host's disk is freed")
}
