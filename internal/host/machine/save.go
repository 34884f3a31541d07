package machine

import (
	"context"

	"cubby/internal/host/capacity"
	"cubby/internal/model"
	"cubby/internal/storage/artifact"
	"cubby/internal/storage/snapstore"
	"cubby/internal/util/metrics"
)

// DescribeSnapshot returns the record of a snapshot of the machine that is about to be written.
func (m *Machine) DescribeSnapshot(id string, memory bool) model.Snapshot {
	if !memory {
		return model.Snapshot{ID: id}
	}
	usage, _ := m.Usage() // Without it, a restore goes by the snapshot's size.
	return model.Snapshot{
		ID: id, Binary: m.Binary, CPU: m.cpuFeatures, Volumes: m.HasShares(), MemoryBytes: usage.Alone() + usage.Overhead,
	}
}

// SaveAndHalt writes a pinned snapshot, and leaves the machine halted, so that it does nothing that the snapshot
// lacks. The caller must call resume, whatever the error.
func (m *Machine) SaveAndHalt(ctx context.Context, id string, options snapstore.Options) (resume func(), err error) {
	defer metrics.Phase("save")()
	resume = func() {}
	err = m.host.config.Snapshots.Write(id, m.withFiles(options), func(target model.SaveTarget) (err error) {
		resume, err = m.save(ctx, target)
		return err
	})
	return resume, err
}

// SaveAndContinue writes a pinned snapshot, and halts the machine for no longer than the writing takes.
// It calls check after the save; an error from that discards the snapshot.
func (m *Machine) SaveAndContinue(ctx context.Context, id string, options snapstore.Options, check func() error) error {
	return m.host.config.Snapshots.Write(id, m.withFiles(options), func(target model.SaveTarget) error {
		resume, err := m.save(ctx, target)
		go resume()
		if err != nil {
			return err
		}
		return check()
	})
}

// withFiles has a machine with volumes save its files beside its memory. They could not be extracted
// later: the restore may fail, or its processes may write to a volume.
func (m *Machine) withFiles(options snapstore.Options) snapstore.Options {
	options.FilesToo = len(m.volumes) > 0 && !options.Transient
	return options
}

// save has the runtime write the machine's state, within the host's limits on saves. Resume is never nil.
func (m *Machine) save(ctx context.Context, target model.SaveTarget) (resume func(), err error) {
	resume = func() {}
	release, err := m.host.saves.acquire(ctx)
	if err != nil {
		return resume, err
	}
	defer release()
	giveBack, err := m.host.config.Capacity.Borrow(ctx, m.SaveCost(target.Memory != ""))
	if err != nil {
		return resume, err
	}
	defer giveBack()
	if target.Memory != "" && m.inUse.Load() {
		m.host.preboot(m.kind, m.Binary)
	}
	restoreHalt := m.liftMemoryHalt()
	err = m.call(ctx, diskTimeout, func(ctx context.Context) error {
		unhalt, err := m.Save(ctx, target)
		if err != nil {
			restoreHalt()
			return explainLostAtSave(err)
		}
		resume = func() { unhalt(); restoreHalt() }
		return nil
	})
	return resume, err
}

// ExtractFiles makes sure that a record's snapshot has a tar of its files, and returns the tar's path.
// Only the binary that saved a memory can read the files in it, so this may start a machine for a moment.
func (h *Host) ExtractFiles(ctx context.Context, record model.Sandbox) (string, error) {
	snapshot := record.Spec.Snapshot
	unlock, err := h.extractions.Lock(ctx, snapshot.ID)
	if err != nil {
		return "", err
	}
	defer unlock()
	if err := h.config.Artifacts.Fetch(ctx, record.Spec); err != nil {
		return "", err
	}
	if !snapshot.HasMemory() || h.config.Snapshots.HasFiles(snapshot.ID) {
		// A damaged tar is made again, if there is memory to make it from.
		path, err := h.config.Artifacts.FilesPath(ctx, snapshot.ID)
		if !snapshot.HasMemory() || !artifact.IsDamage(err) {
			return path, err
		}
	}
	// The machine gets neither volumes nor a network, so the saved processes can reach nothing.
	record.Settings = model.Settings{Trust: record.Settings.Trust}
	m, err := h.launch(ctx, record, h.need(record.Spec), capacity.ForFiles, func(*Machine) error { return nil })
	if err != nil {
		return "", err
	}
	resume := func() {}
	err = h.config.Snapshots.AddFiles(snapshot.ID, func(target model.SaveTarget) (err error) {
		resume, err = m.save(ctx, target)
		return err
	})
	m.Remove()
	resume()
	return h.config.Snapshots.FilesPath(snapshot.ID), err
}
