package sandbox

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"cubby/internal/host/capacity"
	"cubby/internal/model"
	"cubby/internal/storage/db"
)

// recover makes the host and the store agree, after a stop of any kind.
func (m *Manager) recover(ctx context.Context) error {
	waking, err := m.Store.WakingSandboxIDs(ctx)
	if err := errors.Join(err, m.undoBrokenStarts()); err != nil {
		return err
	}
	for _, id := range waking {
		m.waking[id] = true
	}
	records, err := m.Store.UnpausedSandboxes(ctx)
	if err != nil {
		return err
	}
	var suspended []model.Sandbox
	for _, record := range records {
		switch record.State {
		case model.Suspended:
			suspended = append(suspended, record)
			m.replaceLive(record, nil)
		case model.Running:
			err = m.adopt(ctx, record)
		default:
			err = m.Store.DeleteSandbox(ctx, record)
		}
		if err != nil {
			return fmt.Errorf("recovering sandbox %s: %w", record.ID, err)
		}
	}
	if err := m.removeStrayMachines(); err != nil {
		slog.Error("cannot remove what an earlier server left; will try again", "error", err)
	}
	for _, record := range suspended {
		if m.Cluster != nil {
			m.background(func() { m.carryOn(m.ctx, record) })
		} else {
			m.background(func() { m.carryOnWhenThereIsRoom(record, false) })
		}
	}
	return nil
}

func (m *Manager) adopt(ctx context.Context, record model.Sandbox) error {
	host, known := m.Runtimes[record.Spec.Runtime]
	if !known {
		return fmt.Errorf("it needs the runtime %q", record.Spec.Runtime)
	}
	// Its deadline may be past, and must not act before it is installed.
	unlock, err := m.locks.lock(ctx, record.ID)
	if err != nil {
		return err
	}
	defer unlock()
	adopted, err := host.Adopt(record.MachineID)
	if err != nil {
		slog.Warn("a sandbox is lost", "sandbox", record.ID, "error", err)
		return m.end(ctx, record, failure("lost", "The sandbox stopped while the server was down"))
	}
	ticket := m.Capacity.Adopt(capacity.Need{Size: record.Spec.Size, WholeDisk: adopted.HasReservedDisk()})
	c := m.enroll(record.MachineID, record.MachineBinary, record.Spec.Image, ticket)
	m.bind(c, adopted)
	m.adoptVolumes(c, record)
	m.connectOrReport(c, record)
	m.install(record, c)
	return nil
}

func (m *Manager) removeStrayMachines() error {
	found, err := m.Yard.List()
	for _, id := range found {
		m.mu.RLock()
		_, owned := m.machines[id]
		m.mu.RUnlock()
		if !owned {
			err = errors.Join(err, m.Yard.Remove(id))
		}
	}
	return err
}

// undoBrokenStarts gives back the quota of starts that a crash, or a store that could not be written to, cut short.
func (m *Manager) undoBrokenStarts() error {
	reserved, err := m.Store.ReservedSandboxes(m.ctx)
	for _, seen := range reserved {
		if !m.locks.isHeld(seen.ID) {
			err = errors.Join(err, m.undoStart(seen))
		}
	}
	return err
}

func (m *Manager) undoStart(seen model.Sandbox) error {
	unlock, err := m.locks.lock(m.ctx, seen.ID)
	if err != nil {
		return err
	}
	defer unlock()
	switch record, err := m.Store.Sandbox(m.ctx, seen.ID); {
	case errors.Is(err, db.ErrNotFound) || err == nil && record.Node != seen.Node:
		return nil
	case err != nil:
		return err
	case record.State == model.Starting:
		return m.Store.DeleteSandbox(m.ctx, record)
	}
	return m.Store.CancelRun(m.ctx, seen.ID)
}
