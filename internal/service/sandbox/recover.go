package sandbox

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"cubby/internal/model"
)

// recover makes the host agree with the database, after a stop of any kind.
func (m *Manager) recover(ctx context.Context) error {
	waking, err := m.config.DB.WakingSandboxIDs(ctx)
	if err := errors.Join(err, m.undoBrokenStarts()); err != nil {
		return err
	}
	for _, id := range waking {
		m.wakesOnTraffic[id] = true
	}
	records, err := m.config.DB.UnpausedSandboxes(ctx)
	if err != nil {
		return err
	}
	var suspended []model.Sandbox
	for _, record := range records {
		switch record.State {
		case model.Suspended:
			if !record.Asleep {
				suspended = append(suspended, record)
			}
			m.setInstance(record, nil)
		case model.Running:
			err = m.adopt(ctx, record)
		default:
			err = m.config.DB.DeleteSandbox(ctx, record)
		}
		if err != nil {
			return fmt.Errorf("recovering sandbox %s: %w", record.ID, err)
		}
	}
	if err := m.config.Host.RemoveStrays(); err != nil {
		slog.Error("cannot remove what an earlier server left; will try again", "error", err)
	}
	for _, record := range suspended {
		m.config.Work.Go(func() { m.node.ResumeLater(record, false) })
	}
	return nil
}

// adopt takes over a sandbox that kept running while no server did.
func (m *Manager) adopt(ctx context.Context, record model.Sandbox) error {
	if m.config.Runtimes[record.Spec.Runtime] == nil {
		return fmt.Errorf("it needs the runtime %q", record.Spec.Runtime)
	}
	// Its deadline may have passed, and must not be handled before the sandbox is installed.
	unlock, err := m.locks.Lock(ctx, record.ID)
	if err != nil {
		return err
	}
	defer unlock()
	adopted, err := m.config.Host.Adopt(m.ctx, record)
	if err != nil {
		slog.Warn("a sandbox is lost", "sandbox", record.ID, "error", err)
		return m.end(ctx, record, errorEvent("lost", "The sandbox stopped while the server was down"))
	}
	m.install(record, adopted)
	return nil
}
